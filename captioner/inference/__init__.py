"""Running a model on torch or on ONNX Runtime, and `Captioner` and `Translator` above both."""
