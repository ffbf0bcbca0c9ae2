"""What the tests give a decoding process to do. It imports little, so that the process starts quickly."""

import os
import signal

import numpy as np


def sign_or_fail(sample, images):
    if sample == "error":
        raise OSError("unreadable")
    if sample == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGTERM)
    images[0] = np.frombuffer(np.int64(os.getpid()).tobytes(), np.uint8)
