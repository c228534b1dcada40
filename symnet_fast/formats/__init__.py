"""Text, tables, arrays, and MATLAB and torch files. They know nothing of the method."""
