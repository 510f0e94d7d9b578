import copy
import json
import signal
from dataclasses import replace
from functools import partial

import pytest
import torch

import mrifeat
from mrifeat import Encoder, Selection, collect_patches, load_recipe
from mrifeat._core import loop
from mrifeat.adaptation import step as step_module
from mrifeat.adaptation.recipe import METHODS
from mrifeat.adaptation.step import Step

from factories import images, relative_error


@pytest.fixture(scope="module")
def patches(root):
    return collect_patches(root, Selection(split="train", patches_per_slice=1))[0]


@pytest.fixture
def adapt(patches, weights, tiny_config):
    return partial(mrifeat.adapt, patches, config=tiny_config, weights=weights, device="cpu")


def small(config, **changes):
    return load_recipe(config, batch_size=4, blends=2, steps=4, **changes)


@pytest.mark.parametrize("config", ["default", "layout", "paper"])
def test_ctrl_c_then_resume_ends_as_an_unbroken_run(adapt, tmp_path, config):
    adapt = partial(adapt, config=small(config))
    with pytest.raises(KeyboardInterrupt):
        adapt(out=tmp_path, progress=lambda done, *_: done == 2 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(ValueError, match="--resume"):
        adapt(out=tmp_path)
    with pytest.raises(ValueError, match="seed was 0, now 1"):
        adapt(out=tmp_path, resume=True, seed=1)
    taken = []
    resumed = adapt(out=tmp_path, resume=True, progress=lambda done, *_: taken.append(done))
    assert taken == [3, 4]
    assert resumed.fingerprint() == adapt().fingerprint()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["encoder.safetensors", "run.json"]


def test_a_kill_resumes_from_the_periodic_checkpoint(adapt, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        adapt(out=tmp_path, progress=lambda done, *_: 1 / (done - 2))
    taken = []
    adapt(out=tmp_path, resume=True, progress=lambda done, *_: taken.append(done))
    assert taken == [2]


def test_a_finished_run_is_replaced_only_when_asked(adapt, tmp_path):
    first = adapt(out=tmp_path, steps=1).fingerprint()
    assert json.loads((tmp_path / "run.json").read_text())["seconds_per_step"] > 0
    with pytest.raises(ValueError, match="--overwrite"):
        adapt(out=tmp_path, seed=1)
    assert adapt(out=tmp_path, steps=1, resume=True).fingerprint() == first
    assert adapt(out=tmp_path, steps=1, seed=1, overwrite=True).fingerprint() != first
    assert Encoder.load(tmp_path).fingerprint() != first


def test_a_non_finite_loss_stops_the_run(adapt, tmp_path):
    with pytest.raises(ValueError, match=r"non-finite.*learning_rate"):
        adapt(out=tmp_path, config=small("paper", learning_rate=1e38))
    assert not (tmp_path / "encoder.safetensors").exists()


def test_the_six_methods_differ_and_only_the_baseline_starts_at_random(adapt, weights):
    recipe = replace(small("paper"), steps=1)
    encoders = {name: adapt(config=recipe, method=name) for name in METHODS}
    assert len({encoder.fingerprint() for encoder in encoders.values()}) == 6
    start = Encoder.pretrained(recipe.architecture, weights=weights).trunk.layer4[0].bn1.bias
    near = {name for name, encoder in encoders.items() if (encoder.trunk.layer4[0].bn1.bias - start).abs().max() < 0.1}
    assert near == METHODS.keys() - {"baseline"}


def test_scoring_leaves_batchnorm_and_training_leaves_the_anchor(patches):
    recipe = small("paper")
    student = Encoder(recipe.architecture)
    step = Step(student, patches, recipe, torch.float32)
    view = student.prepare(patches[:4])
    before = step.objective.anchor(view)
    step(0).backward()
    torch.optim.SGD(student.parameters(), 0.1).step()
    assert student.trunk.bn1.num_batches_tracked == 2  # the clean view and the worst blend
    assert not torch.allclose(student.eval()(view), before, atol=1e-2)
    assert torch.equal(step.objective.anchor(view), before)


def test_bfloat16_gives_float32s_gradient(patches, encoder):
    student, recipe = copy.deepcopy(encoder), load_recipe(batch_size=8, blends=1)
    gradients = [
        torch.autograd.grad(Step(student, patches, recipe, dtype)(0), student.trunk.layer1[0].conv1.weight)[0]
        for dtype in (torch.bfloat16, torch.float32)
    ]
    assert relative_error(*gradients) < 0.3


def test_the_loss_falls(adapt):
    losses = []
    adapt(
        config=load_recipe("paper", batch_size=9, epochs=12, blends=2),
        progress=lambda *step: losses.append(step[2]),
    )
    assert sum(losses[-3:]) < sum(losses[:3])


def test_a_tensor_of_slices_and_the_callers_random_state(weights, tiny_config):
    state = torch.get_rng_state()
    encoder = mrifeat.adapt(1e-5 * images(2, 96), "cardiac", config=tiny_config, weights=weights, device="cpu")
    assert (encoder.provenance.anatomy, encoder.provenance.demo, encoder.training) == ("cardiac", False, False)
    assert torch.equal(state, torch.get_rng_state())


def test_a_demo_resumes_with_the_steps_that_it_began_with(weights, tmp_path, monkeypatch):
    recipe = mrifeat.Recipe(slices=1, patches_per_slice=1, batch_size=4)
    monkeypatch.setattr("mrifeat.adaptation.workflow._DEMO_STEPS", 2)
    first = mrifeat.adapt(config=recipe, weights=weights, out=tmp_path)
    monkeypatch.setattr("mrifeat.adaptation.workflow._DEMO_STEPS", 1)
    assert mrifeat.adapt(config=recipe, weights=weights, out=tmp_path, resume=True).fingerprint() == first.fingerprint()


def test_an_anchor_is_the_start_and_its_subjects_stay_on_record(root, run, encoder, tmp_path):
    adapted = mrifeat.adapt(root / "multicoil_val", anchor=run, steps=0, out=tmp_path, config="paper")
    assert adapted.fingerprint() == encoder.fingerprint()
    with pytest.raises(ValueError, match="other subjects"):
        mrifeat.evaluate(tmp_path, root / "multicoil_train")


def test_the_default_trains_on_the_papers_terms_and_every_method_on_the_same_views(adapt, monkeypatch):
    calls = []

    def record(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **k: calls.append((name, result := function(*a, **k))) or result)

    for owner, name in ((step_module, "max_task_loss"), (step_module, "contrastive_loss"), (Step, "_crops")):
        record(owner, name)
    assert adapt(steps=1).provenance.recipe["method"] == "few-max"
    assert [name for name, _ in calls] == ["_crops", "max_task_loss", "contrastive_loss"]
    for method in METHODS:
        adapt(steps=1, method=method, config=load_recipe(batch_size=4, head="mlp"))
    first, *others = (views for name, views in calls[3:] if name == "_crops")
    assert len(others) == 5
    for views in others:
        torch.testing.assert_close(views, first, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"steps": 0}, "closed-form"), ({"config": "layout"}, "few-max+layout"), ({"damage": True}, "max-degradation")],
)
def test_what_is_not_few_max_goes_by_its_own_name(settings, name):
    assert load_recipe(**settings).name == name


@pytest.mark.parametrize("config", ["default", "paper"])
def test_each_method_gives_a_loss_of_its_own(adapt, config):
    target = images(1, 64)
    encoders = [adapt(config=small(config), method=method) for method in ("finetune", "few-mix", "few-max")]
    for kind in (mrifeat.PerceptualLoss, mrifeat.FeatureDistance):
        assert len({float(kind(encoder)(target.roll(1, 1), target)) for encoder in [None, *encoders]}) == 4


def test_the_loss_takes_any_backbone():
    target, loss = (
        images(1, (40, 50)),
        mrifeat.PerceptualLoss(Encoder(mrifeat.Architecture("resnet50", "random", "centred"))),
    )
    assert loss(target.roll(3, 1), target) > loss(target, target)


def test_the_early_stages_stay_near_their_anchor(adapt, weights):
    before, after = Encoder.pretrained(weights=weights).trunk, adapt(config=small("default")).trunk
    early, late = (
        (getattr(after, name)[0].conv2.weight - getattr(before, name)[0].conv2.weight).abs().mean()
        for name in ("layer1", "layer2")
    )
    assert 0 < early < 0.2 * late
