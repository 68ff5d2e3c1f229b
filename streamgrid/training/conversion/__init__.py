"""From a torch module that a user wrote to a model that the hardware can follow."""
