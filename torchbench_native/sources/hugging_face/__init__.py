"""Models from the Hugging Face Hub, and the folders that its libraries save."""
