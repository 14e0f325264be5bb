"""Run ONNX's node tests on ONNX Runtime through onnx.backend.test. For the benchmark."""

import io
import os
import unittest

import onnx.backend.test

# Otherwise the backend skips each model whose opset the installed onnx has not released.
os.environ["ALLOW_RELEASED_ONNX_OPSET_ONLY"] = "0"
import onnxruntime.backend

cases = onnx.backend.test.BackendTest(onnxruntime.backend, __name__).test_cases
tests = unittest.defaultTestLoader.loadTestsFromTestCase(cases["OnnxBackendNodeModelTest"])
suite = unittest.TestSuite(test for test in tests if test.id().endswith("_cpu"))
result = unittest.TextTestRunner(io.StringIO()).run(suite)
failed_count = len(result.failures) + len(result.errors) + len(result.skipped)
print(f"{result.testsRun - failed_count} of {result.testsRun} pass")
