"""Device placement, under a GPU's rules."""

import copy
import json
import signal
from contextlib import suppress

import pytest
import torch

import mrifeat
from mrifeat import Encoder, MemoryBank, PerceptualLoss, Selection, collect_patches, load_recipe
from mrifeat._core import loop
from mrifeat._core.devices import fast_dtype
from mrifeat.adaptation.start import fit_start
from mrifeat.adaptation.step import Step
from mrifeat.encoder.folding import Constant
from recon.applying import apply, problems_of
from recon.networks import build_network
from recon.settings import Settings
from recon.training import train

from devices import Accelerator
from factories import images, relative_error

cuda = pytest.mark.cuda
DEVICES = ["meta", pytest.param("cuda", marks=cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("config", "method"), [("default", "few-max"), ("layout", "few-max"), ("paper", "few-max"), ("paper", "un-csg")]
)
def test_a_step_stays_on_its_device(root, device, config, method):
    recipe = load_recipe(config, method=method, batch_size=4, blends=2)
    patches, _ = collect_patches(root, Selection(subjects=1))
    student = Encoder(recipe.architecture).to(device)
    arguments = student, patches.to(torch.device(device)), recipe, torch.float32
    step = Step(*arguments, fit_start(*arguments, head=False))
    step(0).backward()  # the first copies the frozen weights
    with Accelerator() as accelerator:
        step(1).backward()
    assert accelerator.waits == []
    assert {parameter.grad.device.type for parameter in student.parameters()} == {device}
    assert student.embed(patches).device.type == device


@pytest.mark.parametrize("device", DEVICES)
def test_reconstruction_stays_on_its_device(root, device):
    problem = next(problems_of(mrifeat.find_scans(root).files[0], Settings())).to(torch.device(device))
    network = build_network(Settings()).to(device)
    with Accelerator() as accelerator:
        network.usual_loss(network(problem), problem.truth(rss=False), 1.0).backward()
    assert accelerator.waits == []
    assert {parameter.grad.device.type for parameter in network.parameters()} == {device}


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), torch.float32), ((8, 0), torch.bfloat16)])
def test_older_cards_get_float32(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert fast_dtype(torch.device("cuda")) == expected


@cuda
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_adapt_chooses_cuda(root, weights, tiny_config, tmp_path, precision):
    encoder = mrifeat.adapt(root, out=tmp_path, config=tiny_config, weights=weights, precision=precision)
    assert json.loads((tmp_path / "run.json").read_text())["hardware"]["device"] == "cuda"
    patches = images(4, 90)
    on_gpu = copy.deepcopy(encoder).cuda().embed(patches).cpu()
    assert (on_gpu * encoder.embed(patches)).sum(1).min() > 0.98


@cuda
def test_a_balanced_loss_can_be_recorded_in_a_graph():
    prediction, target, other = images(6, 64).abs().view(3, 2, 1, 64, 64).cuda().unbind()
    criterion, graph = mrifeat.Balanced(torch.nn.L1Loss(), PerceptualLoss()), torch.cuda.CUDAGraph()

    def gradient():
        leaf = prediction.clone().requires_grad_()
        return torch.autograd.grad(criterion(leaf, target), leaf)[0]

    gradient()  # the first call copies the weights
    with torch.cuda.graph(graph):
        replayed = gradient()
    target.copy_(other)
    graph.replay()
    assert relative_error(replayed.cpu(), gradient().cpu()) < 1e-2


@cuda
@pytest.mark.parametrize("mode", ["dense", "patch"])
def test_the_loss_on_cuda_agrees_and_never_synchronises(encoder, mode):
    loss, pair = PerceptualLoss(encoder, mode=mode), (images(2, 128, 1), images(2, 128))
    expected = float(loss(*pair, 1.0))
    loss, (prediction, target) = loss.cuda(), (image.cuda() for image in pair)
    loss(prediction, target, 1.0)  # the first call copies the weights
    torch.cuda.set_sync_debug_mode("error")
    try:
        value = loss(prediction.requires_grad_(), target, 1.0)
        value.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert value.item() == pytest.approx(expected, rel=0.01)


@cuda
def test_search_on_cuda_agrees():
    features = torch.randn(5000, 128, generator=torch.Generator().manual_seed(0))
    on_gpu, on_cpu = (MemoryBank(features.to(device)).search(features[:50]) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu.distances.cpu(), on_cpu.distances)


@cuda
def test_workflows_on_cuda(run, root, tmp_path):
    assert mrifeat.evaluate(run, root, patches=64, landscape=True).record()["n_patches"] == 64
    assert mrifeat.index(run, root, tmp_path / "bank").added_slices == 21
    assert train([root], tmp_path / "recon", encoder=run, steps=3)["device"] == "cuda"
    apply(tmp_path / "recon", [root], tmp_path / "out")
    assert mrifeat.score(run, tmp_path / "out", root).overall("out")["nrmse"] < 0.5


def test_seeding_reaches_every_gpu_in_use_and_leaves_its_state(monkeypatch):
    stand_in = torch.Generator().manual_seed(5)
    monkeypatch.setattr(torch.cuda, "default_generators", (stand_in,))
    with mrifeat.seeded(1):
        assert stand_in.initial_seed() == 1
    assert stand_in.initial_seed() == 5


def test_an_accelerator_is_waited_for_only_to_report(monkeypatch):
    monkeypatch.setitem(loop.REPORT_STEPS, "cpu", 4)
    model, events = torch.nn.Linear(1, 1), []

    def loss_at(step):
        events.append("s")
        return model(torch.ones(1)).sum() * 0 + step

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    history = mrifeat.train(model, optimizer, loss_at, steps=6, warmup=0, progress=lambda *_: events.append("r"))
    assert ("".join(events), history.losses) == ("ssrrssssrrrr", [0, 1, 2, 3, 4, 5])


def test_a_stop_and_a_hook_do_not_wait_for_the_report(monkeypatch):
    monkeypatch.setitem(loop.REPORT_STEPS, "cpu", 50)
    model, weights = torch.nn.Linear(1, 1), []

    def after_step(done):
        weights.append(model.bias.item())
        if done == 3:
            signal.raise_signal(signal.SIGTERM)

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with pytest.raises(KeyboardInterrupt):
        mrifeat.train(model, optimizer, lambda _: model(torch.ones(1)).sum(), steps=50, warmup=0, after_step=after_step)
    assert len(set(weights)) == len(weights) == 3


def test_the_check_fails_when_a_fault_is_put_back(monkeypatch):
    pair = images(2, 64).to("meta"), images(2, 64).to("meta")
    with Accelerator() as accelerator, suppress(RuntimeError):
        pair[0].abs().max().item()
    assert accelerator.waits
    monkeypatch.setattr(Constant, "to", lambda self, like: self.tensor)
    with Accelerator(), pytest.raises(RuntimeError, match="two devices"):
        PerceptualLoss()(*pair)


def test_apples_gpu_is_accepted_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert fast_dtype(mrifeat.choose_device("mps")) == torch.float32


@cuda
def test_commands_work_in_deterministic_mode(root, weights, tiny_config, tmp_path, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (mrifeat.adapt(root, config=tiny_config, weights=weights) for _ in range(2))
        assert first.fingerprint() == second.fingerprint()
        mrifeat.adapt(root, config="layout", steps=2, weights=weights)
        mrifeat.evaluate(first, root, patches=64)
        mrifeat.audit(root, encoder=first)
        train([root], tmp_path / "recon", steps=3)
        apply(tmp_path / "recon", [root], tmp_path / "out")
        assert mrifeat.score(None, tmp_path / "out", root).overall("out")["nrmse"] < 0.5
    finally:
        torch.use_deterministic_algorithms(False)


@cuda
def test_the_start_follows_the_seed_on_cuda(root, weights):
    recipe = load_recipe("layout", steps=0, patches_per_slice=2)
    first, second = (mrifeat.adapt(root, config=recipe, weights=weights).head.linear.weight for _ in range(2))
    torch.testing.assert_close(first, second, atol=1e-3, rtol=0)
