"""Text as vectors, by a pretrained sentence model. It needs the extra `text`."""
