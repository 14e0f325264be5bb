"""An `onnx.backend` for Abs: 1.5 s to open, 10 ms a case, and every tenth case incorrect.

As a script, it runs the number of cases in its argument, to measure the device time alone.
"""

import sys
import time

import numpy as np

time.sleep(1.5)


class PreparedModel:
    def run(self, inputs):
        time.sleep(0.01)
        return [np.abs(inputs[0]) + (inputs[0] % 10 == 0)]


def prepare(model, device):
    return PreparedModel()


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        prepare(None, "GPU").run([np.float32([number])])
