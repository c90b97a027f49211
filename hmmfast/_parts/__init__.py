"""What emissions and transitions are made of: declared parameters, with an axis of models."""
