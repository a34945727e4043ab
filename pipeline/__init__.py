"""From a folder of images to a promoted model."""
