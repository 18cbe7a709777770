"""The programs in examples/, on the current device."""

import os
import subprocess

from harness import TARN, Skip, each, expect_words, main, tarn_json

SKIPPED = 77


def has_gpu():
    return tarn_json("info")[0]["gpu_count"] > 0


def run(name, resource):
    done = subprocess.run(
        [TARN.parent.parent / "examples" / name],
        capture_output=True,
        env={**os.environ, "TARN_RESOURCE": resource},
        text=True,
        check=False,
    )
    if done.returncode == SKIPPED and not has_gpu():
        raise Skip(done.stdout.strip())
    assert done.returncode == 0, done.stdout + done.stderr
    print("# " + done.stdout.strip().replace("\n", "\n# "))
    return done.stdout


@each({name: (name,) for name in ("cuda", "async", "pool")})
def test_conjugate_gradients_converge_under(resource):
    if resource != "pool" and not has_gpu():
        raise Skip("it needs a GPU")
    output = run("cg", resource)
    expect_words(output, "exact solution: agrees", "time: ", "energy: ")
    if has_gpu():
        expect_words(output, "CPU reference: agrees")


def test_one_pool_reuses_its_memory():
    expect_words(run("one_pool", ""), "1000 blocks of 8 MiB took")


def test_cholesky_matches_the_cpu():
    expect_words(run("cholesky", "pool"), "CPU reference: agrees")


def test_a_graph_outlasts_a_suspend():
    expect_words(run("suspend", ""), "still held", "plain pinned copy", "the same result")


main(globals())
