"""Running an ONNX graph in OpenCV."""

import cv2
import numpy as np


def run_in_opencv(network, frame):
    """Give every output for one frame (H, W, C), in the graph's order."""
    loaded = cv2.dnn.readNetFromONNX(np.frombuffer(network.SerializeToString(), np.uint8))
    loaded.setInput(frame[None].astype(np.float32))
    return loaded.forward([each.name for each in network.graph.output])
