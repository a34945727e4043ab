"""Fine-tuning a pretrained encoder's last blocks, by classifying the training classes."""
