"""The models that an analyst would fit instead, given everything that our model is given."""
