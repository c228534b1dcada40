"""A Task for each kind of model, and the Tagger that joins one to a backbone."""
