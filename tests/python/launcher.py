"""`python -m tarn`, with stand-ins for the libraries and for their plug-ins."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from support import PACKAGE, each, expect_words, main, python, simulated_driver

PLUGIN = """
import os, {library}
def install():
    if os.environ.get("FAIL"):
        raise RuntimeError("no compiler")
    {library}.installs += 1
"""
LIBRARIES = {
    "torch/__init__.py": "from . import version\ninstalls = 0",
    "torch/version.py": "cuda = '13.0'",
    "cupy/__init__.py": "from .cuda import runtime\ninstalls = 0",
    "cupy/cuda/runtime.py": "is_hip = False",
    "numba/__init__.py": "from . import config",
    "numba/config.py": "ENABLE_CUDASIM = DISABLE_CUDA = 0",
    "numba/cuda/__init__.py": "installs = 0",
}
PLUGINS = {"torch": "torch", "cupy": "cupy", "numba.cuda": "numba"}
EACH_LIBRARY = {library: (library,) for library in PLUGINS}

# Real libraries that are installed would compete with the stand-ins, so a bare Python runs them.
bare = tempfile.TemporaryDirectory()
venv.create(bare.name, symlinks=True)
sys.executable = os.path.join(bare.name, "bin/python")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def make_site():
    """Returns the environment in which Python finds it, and a GPU."""
    shutil.copytree(PACKAGE / "tarn", "site/tarn")
    subprocess.run(["chmod", "-R", "u+w", "site"], check=True)
    for path, text in LIBRARIES.items():
        write(f"site/{path}", text)
    for library, plugin in PLUGINS.items():
        write(f"site/tarn/{plugin}.py", PLUGIN.format(library=library))
    return {**simulated_driver(), "PYTHONPATH": os.path.abspath("site")}


def launch(program, *options, **more):
    write("job/main.py", program)
    return python("-m", "tarn", *options, "job/main.py", **more)


def installs(library, **env):
    return int(launch(f"import {library}; print({library}.installs)", **env))


@each(EACH_LIBRARY)
def test_only_the_imported_library_gets_its_plugin(library):
    program = f"""
import importlib.util, sys
def loaded():
    return sorted(sys.modules.keys() & {{"torch", "cupy", "numba.cuda", "tarn"}})
assert importlib.util.find_spec("torch").loader.get_filename("torch").endswith("__init__.py")
import numba
assert not loaded(), loaded()
import {library}
print({library}.installs, type({library}.__loader__).__name__, loaded())
"""
    assert launch(program, **make_site()) == f"1 SourceFileLoader {sorted([library, 'tarn'])}\n"


@each(EACH_LIBRARY)
def test_the_program_may_import_the_plugin_first(library):
    program = f"import tarn.{PLUGINS[library]}, {library}; print({library}.installs)"
    assert launch(program, **make_site()) == "1\n"


def test_a_library_that_another_finder_redirects_gets_its_plugin():
    env = make_site()
    write("elsewhere/cuda/__init__.py", "installs = 100")
    finder = """
import sys
class Finder:
    def find_spec(self, name, path, target=None):
        if name == "numba.cuda":
            others = [finder for finder in sys.meta_path if finder is not self]
            return next(filter(None, (other.find_spec(name, ["elsewhere"]) for other in others)))
sys.meta_path.insert({}, Finder())
"""
    for position in (0, 1):
        write("site/sitecustomize.py", finder.format(position))
        assert installs("numba.cuda", **env) == 101


@each(
    {
        "a script": ("job/main.py",),
        "a script after two dashes": ("--", "job/main.py"),
        "a module": ("-m", "job.main"),
        "a folder": ("job",),
        "code": ("-c", "import job.main"),
        "a script that is not there": ("absent.py",),
    }
)
def test_all_is_as_under_plain_python_for(*program):
    env = make_site()
    text = """
import sys, torch
print(sys.argv, sys.path, __name__, __file__, sys.flags, sys.warnoptions, flush=True)
def fail():
    raise KeyError(sys.modules[__name__].fail.__name__)
fail()
"""
    write("job/main.py", text)
    write("job/__main__.py", text)
    words = (*program, "--resource", "--", "-h", "", "a b")
    status = 2 if program == ("absent.py",) else 1
    plain = python("-W", "error", "-O", *words, status=status, **env)
    expect_words(plain, "absent.py" if status == 2 else "KeyError: 'fail'")
    for spelling in (("-O", "-m", "tarn"), ("-Om", "tarn"), ("-Omtarn",)):
        assert python("-W", "error", *spelling, *words, status=status, **env) == plain


def test_the_exit_status_is_the_programs():
    assert launch("raise SystemExit(7)", status=7) == ""
    assert launch("import os; os.kill(os.getpid(), 15)", status=-15) == ""


def test_another_sitecustomize_still_runs():
    env = make_site()
    write("site/sitecustomize.py", "print('theirs'); mark = 5")
    assert launch("import sitecustomize; print(sitecustomize.mark)", **env).endswith("theirs\n5\n")


@each(
    {
        "a CPU build of PyTorch": ("torch", "torch/version.py", "cuda = None"),
        "CuPy for ROCm": ("cupy", "cupy/cuda/runtime.py", "is_hip = True"),
        "Numba's simulator": ("numba.cuda", "numba/config.py", "ENABLE_CUDASIM = 1"),
    }
)
def test_nothing_is_installed_in(library, path, text):
    env = make_site()
    write(f"site/{path}", text)
    assert installs(library, **env) == 0


def test_a_folder_with_a_librarys_name_is_left_alone():
    env = make_site()
    os.remove("site/cupy/__init__.py")
    program = "import cupy, sys; print(bool(cupy.__file__) or 'tarn' not in sys.modules)"
    assert launch(program, **env) == "True\n"


def test_with_no_gpu_a_library_is_left_alone():
    env = make_site()
    assert installs("torch", **{**env, "CUDA_VISIBLE_DEVICES": ""}) == 0
    assert installs("torch", **env, TARN_SIM_DEVICES=0, FAIL=1) == 0
    write("broken/libcuda.so.1", "not a driver")
    assert installs("torch", **{**env, "LD_LIBRARY_PATH": "broken"}) == 0


def test_an_import_does_not_start_cuda():
    program = """
import os, torch, tarn
os.environ["TARN_SIM_DEVICES"] = "1"  # read when the driver starts
print(torch.installs, tarn.device_count())
"""
    assert launch(program, **make_site(), TARN_SIM_DEVICES=2) == "1 1\n"


def test_a_failure_to_install_ends_the_program():
    env = make_site()
    program = "try:\n import cupy\nexcept Exception:\n pass\nprint('went on')"
    output = launch(program, status=1, FAIL=1, **env)
    assert output == "tarn: cannot install tarn.cupy: RuntimeError: no compiler\n"
    write("site/tarn/cupy.py", "from cupy import absent")
    expect_words(
        launch(program, status=1, **env), "cannot install tarn.cupy: ImportError", "absent"
    )


@each({method: (method,) for method in ("spawn", "forkserver", "fork")})
def test_children_get_the_plugins_with(method):
    program = f"""
import multiprocessing
def work():
    import torch
    print(torch.installs)
if __name__ == "__main__":
    child = multiprocessing.get_context("{method}").Process(target=work)
    child.start()
    child.join()
"""
    assert launch(program, **make_site()) == "1\n"


def test_a_worker_that_is_started_as_torchrun_does_gets_the_plugins_and_the_resource():
    write("worker.py", "import torch, tarn; print(torch.installs, tarn.get_resource(1).name)")
    program = "import subprocess, sys; subprocess.run([sys.executable, '-u', 'worker.py'])"
    env = {**make_site(), "TARN_RESOURCE": "pool"}
    assert launch(program, **env) == "1 pool\n"
    assert launch(program, "--resource", "limit:max=1G,vmm", **env) == "1 limit\n"
    assert launch(program, "--resource=vmm", **env) == "1 vmm\n"


@each(
    {
        "no program": ("-m tarn --resource vmm", "name a script"),
        "no spec": ("-m tarn --resource", "expected one argument"),
        "a bad spec": ("-m tarn --resource poool main.py", "did you mean `pool`"),
        "an unknown option": ("-m tarn --limit main.py", "--limit"),
        "Python's -S": ("-S -m tarn main.py", "under Python's -E, -I or -S"),
    }
)
def test_it_refuses(words, cause):
    write("main.py", "open('started', 'w')")
    expect_words(python(*words.split(), status=2), cause)
    assert not os.path.exists("started")


main(globals())
