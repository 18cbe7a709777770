"""Numba's own memory and array tests, as far as the installed package has them, on tarn."""

import concurrent.futures
import importlib.util
import json
import os
import re
import sys
import tempfile
import unittest

from support import Skip, each, main, provide_for_numba, python, require_gpu_and

require_gpu_and("numba.cuda")
provide_for_numba()  # on import, for the processes that the IPC tests spawn
MODULES = (
    *("cudadrv.test_array_attr", "cudadrv.test_cuda_array_slicing", "cudadrv.test_cuda_memory"),
    *("cudadrv.test_cuda_ndarray", "cudadrv.test_deallocations", "cudadrv.test_host_alloc"),
    *("cudadrv.test_pinned", "cudapy.test_array", "cudapy.test_cuda_array_interface"),
    *("cudadrv.test_cuda_devicerecord", "cudapy.test_array_methods"),
    *("cudapy.test_array_reductions", "cudapy.test_ipc"),
)


def run_here(name):
    from numba.cuda.cudadrv import driver

    import tarn

    def clean_up(device):
        if device.primary_context is not None:
            device.primary_context.reset()
        device.primary_context = None

    # Some cases reset the device between them, which tarn's memory does not survive.
    driver.Device.reset = clean_up
    result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromName(name))
    failed = {getattr(case, "test_case", case).id() for case, _ in result.errors + result.failures}
    ran, peak = result.testsRun - len(result.skipped), tarn.stats().peak_live_bytes
    print(json.dumps({"ran": ran, "failed": sorted(failed), "peak_bytes": peak}), flush=True)


def run_apart(name, manager):
    output = python(SELF, name, NUMBA_CUDA_MEMORY_MANAGER=manager)
    return json.loads(re.findall(r'^{"ran".*', output, re.MULTILINE)[-1]), output


def compare(module):
    """Cases also fail for want of a package, or on a NumPy that is newer than their Numba."""
    name = f"numba.cuda.tests.{module}"
    try:
        found = importlib.util.find_spec(name)
    except ImportError as error:
        raise Skip(error) from None
    if not found:
        raise Skip("this Numba does not ship it")
    on_tarn, output = run_apart(name, "tarn.numba")
    failed = on_tarn["failed"]
    excused = run_apart(name, "default")[0]["failed"] if failed else []
    assert set(failed) <= set(excused), f"{output}\nonly on tarn: {set(failed) - set(excused)}"
    passed = on_tarn["ran"] - len(failed)
    assert passed > 0, output
    assert on_tarn["peak_bytes"] > 0, f"{output}\nnothing was allocated from tarn"
    return (
        f"{passed} passed, {len(failed)} fail without tarn too, "
        f"{on_tarn['peak_bytes']} bytes of tarn's at the peak"
    )


@each({module: (module,) for module in MODULES})
def test_numbas(module):
    print(f"# {module}: {runs[module].result()}")


SELF = os.path.abspath(__file__)
if __name__ == "__main__":
    if sys.argv[1:]:
        os.environ["TARN_RESOURCE"] = "pool"  # the IPC tests need it
        # The folder that this started in may be a test's, which is removed when that test ends.
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            run_here(sys.argv[1])
        sys.exit()
    workers = concurrent.futures.ThreadPoolExecutor(os.cpu_count())
    runs = {module: workers.submit(compare, module) for module in MODULES}
    main(globals())
