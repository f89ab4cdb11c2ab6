"""From a message's part to the pixels that the model gets."""
