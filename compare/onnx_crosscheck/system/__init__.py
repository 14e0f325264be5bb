"""Operating-system-specific code: processes, locks and the terminal.

`posix` and `windows` export the same names, which `posix` documents. Runtime processes import this
package too, so importing it requires only the standard library.
"""

import sys

if sys.platform == "win32":
    from onnx_crosscheck.system.windows import *  # noqa: F403
else:
    from onnx_crosscheck.system.posix import *  # noqa: F403
