"""What each kind of model gives, and the Tagger that holds one with its backbone."""
