"""From a model to ONNX graphs: tracing, int8, the cache of graphs, and the exported file."""
