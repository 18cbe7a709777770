"""PyTorch on tarn. Needs a GPU."""

import gc
import os
import tempfile

from support import MIB, each, expect_words, main, python, raises, require_gpu_and

(torch,) = require_gpu_and("torch")
cache = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = cache.name

import tarn.torch  # noqa: E402

tarn.torch.install()
POOLS = {spec: (spec,) for spec in ("vmm", "pool", "async", "leaks:depth=0,limit:max=4G,vmm")}
COUNT = 16 * MIB


def full(value):
    return torch.full((COUNT,), value, dtype=torch.int32, device="cuda")


def is_all(tensor, value):
    return bool((tensor == value).all())


def stall():
    """Keeps the current stream busy for about a fifth of a second."""
    torch.cuda._sleep(400_000_000)


def warm_up():
    """Loading a kernel waits for the device, which would hide a race."""
    torch.cuda._sleep(1)
    assert is_all(full(1).clone() * 2 + 1, 3)


def test_tensors_come_from_a_pool_by_default():
    warm_up()
    before = tarn.stats().live_bytes
    tensor = full(1)
    assert tarn.get_resource().name == "vmm"
    assert tarn.stats().live_bytes == before + 4 * COUNT
    del tensor
    assert tarn.stats().live_bytes == before
    assert torch.empty(0, device="cuda").data_ptr() == 0


def test_the_statistics_are_true():
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    assert torch.cuda.max_memory_reserved() == reserved
    with tarn.get_resource().allocate(MIB):
        tensor = full(1)
        assert torch.cuda.memory_allocated() == before + 4 * COUNT
        assert torch.accelerator.memory_allocated() == before + 4 * COUNT
    del tensor
    assert torch.cuda.max_memory_allocated() == before + 4 * COUNT
    assert torch.cuda.memory_reserved() == tarn.stats().reserved_bytes >= 4 * COUNT
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == reserved
    assert torch.cuda.max_memory_reserved() >= 4 * COUNT
    expect_words(torch.cuda.memory_summary(), "Allocated memory")


def test_what_is_not_offered_raises():
    for call in (
        torch.cuda.memory_snapshot,
        torch.cuda.memory._record_memory_history,
        torch.cuda.get_per_process_memory_fraction,
        lambda: torch.cuda.set_per_process_memory_fraction(0.5),
        lambda: full(1).untyped_storage()._share_cuda_(),
    ):
        with raises(RuntimeError):
            call()


def read_late_then_reuse(record):
    side = torch.cuda.Stream()
    tensor, seen = full(1), full(0)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        stall()
        seen.copy_(tensor)
    if record:
        tensor.record_stream(side)
    del tensor
    assert not side.query(), "the free waited on the host"
    others = [full(2) for _ in range(4)]
    torch.cuda.synchronize()
    assert all(is_all(other, 2) for other in others)
    return is_all(seen, 1)


@each(POOLS)
def test_record_stream_keeps_memory_from_reuse_on(spec):
    with tarn.use_resource(spec):
        warm_up()
        assert read_late_then_reuse(record=True)


def test_without_record_stream_the_same_program_races():
    with tarn.use_resource("pool"):
        warm_up()
        assert not read_late_then_reuse(record=False)


def test_an_external_stream_may_be_destroyed_before_its_tensor():
    import ctypes

    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    with tarn.use_resource("pool") as pool:
        warm_up()
        seen = full(0)
        torch.cuda.synchronize()
        assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
        with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
            tensor = full(1)
            stall()
            seen.copy_(tensor)
        assert driver.cuStreamDestroy_v2(handle) == 0
        del tensor
        assert pool.stats().live_count == 1
        others = [full(2) for _ in range(4)]
        torch.cuda.synchronize()
        assert is_all(seen, 1) and is_all(others[0], 2)


@each(POOLS)
def test_a_graph_with_a_side_stream_keeps_its_memory_on(spec):
    with tarn.use_resource(spec) as resource:
        warm_up()
        source, graph, side = full(1), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.graph(graph):
            doubled = source * 2
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(2_000_000)
                late = doubled + 1
            doubled.record_stream(side)
            del doubled
            early = source * 10
            torch.cuda.current_stream().wait_stream(side)
            late.record_stream(torch.cuda.current_stream())
            result = early + late
            del early, late
        canaries = [full(7) for _ in range(6)]
        for value in range(20):
            source.fill_(value)
            graph.replay()
            assert is_all(result, 12 * value + 1)
        assert all(is_all(canary, 7) for canary in canaries)
        del graph, result, canaries, source
        torch.cuda.empty_cache()
        assert resource.stats().reserved_bytes < 4 * COUNT, resource.stats()


def network():
    torch.manual_seed(0)
    layers = torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256)
    return torch.nn.Sequential(*layers).cuda()


def train(model, sizes):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for size in sizes:
        optimizer.zero_grad()
        try:
            loss = model(torch.ones(size, 256, device="cuda")).square().mean()
            loss.backward()
        except torch.OutOfMemoryError as error:
            expect_words(str(error), "CUDA out of memory.", "tarn")
            continue
        optimizer.step()
        yield loss.item()


def test_graphed_forward_and_backward_passes_train_alike():
    wanted = list(train(network(), [64] * 5))
    graphed = torch.cuda.make_graphed_callables(network(), (torch.ones(64, 256, device="cuda"),))
    assert list(train(graphed, [64] * 5)) == wanted


@each({spec: (spec,) for spec in ("limit:max=1G,vmm", "vmm:max=1G", "pool:max=1G")})
def test_training_goes_on_after_running_out_of(spec):
    wanted = list(train(network(), [64] * 4))
    before = torch.cuda.memory_stats()["num_ooms"]
    with tarn.use_resource(spec):
        assert list(train(network(), [64, 64, 200_000, 64, 90_000, 64])) == wanted
    assert torch.cuda.memory_stats()["num_ooms"] == before + 2


def test_a_request_beyond_the_card_is_out_of_memory():
    with raises(torch.OutOfMemoryError):
        torch.empty(1 << 42, device="cuda")
    assert is_all(full(1), 1)


def test_cudnn_can_benchmark_under_a_limit():
    with tarn.use_resource("limit:max=256M,vmm"), torch.backends.cudnn.flags(True, benchmark=True):
        layer = torch.nn.Conv2d(32, 32, 3, bias=False).cuda()
        torch.nn.init.ones_(layer.weight)
        result = layer(torch.ones(32, 32, 64, 64, device="cuda"))
        result.sum().backward()
        assert torch.allclose(result, torch.tensor(288.0, device="cuda"), rtol=1e-2)


def test_a_checkpoint_finds_a_kept_tensor():
    kept = []
    with tarn.use_resource("leaks:depth=0,vmm"):
        with raises(tarn.LeakError, "forward") as caught, tarn.check_leaks():
            full(1)
            with tarn.label("forward"):
                kept.append(full(1))
        assert caught.error.leaked_bytes == 4 * COUNT
        kept.clear()


def test_a_resource_that_cannot_serve_a_capture_leaves_it_valid():
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with tarn.use_resource("cuda"), torch.cuda.stream(stream):
        graph.capture_begin()
        with raises(RuntimeError, "tarn", "captur"):
            full(1)
        with tarn.use_resource("pool"):
            tensor = full(1)
        graph.capture_end()
    graph.replay()
    assert is_all(tensor, 1)
    del graph, tensor
    gc.collect()


def test_a_model_and_its_graph_outlast_a_suspend():
    with tarn.use_resource("vmm"):
        model = torch.nn.Linear(1024, 1024, device="cuda").requires_grad_(False)
        given = torch.randn(64, 1024, device="cuda")
        with tarn.label("cache"):
            cache = full(1)
        wanted = model(given).relu().cpu()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = model(given).relu()
            cache.fill_(2)
            with raises(tarn.UnsupportedError, "captured"):
                tarn.suspend()
        assert tarn.suspend("cache").dropped_bytes == 4 * COUNT
        assert torch.cuda.memory_reserved() == 0
        torch.cuda.empty_cache()
        with raises(RuntimeError, "suspended"):
            full(1)
        tarn.resume()
        graph.replay()
        assert torch.allclose(result.cpu(), wanted, atol=1e-4)
        assert is_all(cache, 2)


def test_a_program_with_live_tensors_exits_cleanly_and_a_late_install_is_refused():
    program = """
import torch, tarn.torch
tarn.torch.install()
with torch.cuda.stream(torch.cuda.Stream()):
    kept = torch.ones(64, 64, device="cuda")
    print((kept @ kept).sum().item())
try:
    tarn.torch.install.__wrapped__()
except tarn.UnsupportedError as error:
    print(error)
"""
    output = python("-c", program, TARN_RESOURCE="leaks:exit=3,vmm")
    expect_words(output, "262144.0", "before its first use")


main(globals())
