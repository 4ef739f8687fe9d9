"""What the onnxruntime and Transformers backends share: all but the model's arithmetic."""
