"""Run Arm's data generator in a separate process, so that a crash does not end a worker.

Arguments: the library, then a directory that contains `request.json`. This script imports no
third-party code.
"""

import ctypes
import json
import os
import sys


def main(library: str, directory: str) -> None:
    generate = ctypes.CDLL(library).tgd_generate_data
    generate.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t]
    generate.restype = ctypes.c_bool
    with open(os.path.join(directory, "request.json"), "rb") as request:
        config, sizes = json.load(request)
    for index, (name, size) in enumerate(sizes):
        data = ctypes.create_string_buffer(size)
        if not generate(json.dumps(config).encode(), name.encode(), data, size):
            sys.exit(f"no data was generated for {name!r}")
        with open(os.path.join(directory, f"output-{index}.bin"), "wb") as file:
            file.write(data.raw)


if __name__ == "__main__":
    main(*sys.argv[1:])
