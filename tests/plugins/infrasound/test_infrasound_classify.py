from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from sklearn.decomposition import NMF
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from arrays import SITE, events_in, recorded, sound
from fieldear import FieldearError, Recording
from fieldear.training import BACKGROUND, Example, Job
from fieldear_infrasound import forest, nmf, scenes, svm, train, waveforms
from fieldear_infrasound.classify import Classifier
from fieldear_infrasound.detector import InfrasoundDetector

MAGNITUDES = np.random.default_rng(0).gamma(2, size=(30, 3)) @ np.random.default_rng(1).gamma(
    1, size=(3, 40)
)


def divergence(model, beta):
    ratio = MAGNITUDES / model
    terms = {
        2: (MAGNITUDES - model) ** 2 / 2,
        1: MAGNITUDES * np.log(ratio) - MAGNITUDES + model,
        0: ratio - np.log(ratio) - 1,
    }
    return terms[beta].sum()


def example(label, packets, seed=0, site=SITE):
    block = recorded(packets, site, 130, seed)
    return Example(Recording([], lambda: iter([block])), label, f"{label}-{seed}")


def trainer(**settings):
    return InfrasoundDetector.trainer()(InfrasoundDetector, Job(settings))


@pytest.mark.parametrize("beta", [2, 1])
def test_the_closed_forms_equal_the_iteration(beta):
    closed, iterated = (
        nmf.factorise(MAGNITUDES, beta, 1),
        nmf.multiplicative_updates(MAGNITUDES, beta, 1),
    )
    np.testing.assert_allclose(np.matmul(*closed), np.matmul(*iterated), rtol=1e-8)


@pytest.mark.parametrize("beta", [2, 1, 0])
@pytest.mark.parametrize("rank", [1, 2])
def test_the_factorisation_is_as_good_as_scikit_learns(beta, rank):
    reference = NMF(
        rank, solver="mu", beta_loss=beta, init="random", max_iter=5_000, random_state=0
    )
    theirs = reference.fit_transform(MAGNITUDES) @ reference.components_
    assert divergence(np.matmul(*nmf.factorise(MAGNITUDES, beta, rank)), beta) < 1.02 * divergence(
        theirs, beta
    )


def test_the_onnx_svm_gives_scikit_learns_margins(monkeypatch):
    monkeypatch.setattr(svm, "PENALTY_RANGE", (10, 10))
    monkeypatch.setattr(svm, "GAMMA_RANGE", (1, 1))
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(60, 5)) + np.arange(60)[:, None] % 3).astype(np.float32)
    labels = np.resize(["a", "b", "c"], 60)
    gamma = 1 / ((rows[:, None] - rows) ** 2).sum(axis=2).mean()
    reference = OneVsRestClassifier(SVC(C=10, gamma=gamma)).fit(rows, labels)
    session = onnxruntime.InferenceSession(
        svm.OneAgainstRest(rows, labels, rng).to_onnx().SerializeToString()
    )
    probes = rng.normal(1, size=(5, 5)).astype(np.float32)
    margins = [session.run(None, {"features": probe[None]})[0][0] for probe in probes]
    np.testing.assert_allclose(margins, reference.decision_function(probes), atol=0.01)


def test_the_onnx_forest_gives_scikit_learns_probabilities():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(110, 5)).astype(np.float32)
    reference = forest.grow(rows[10:], np.digitize(rows[10:, :2].sum(axis=1), [-1, 1]), 0)
    session = onnxruntime.InferenceSession(forest.to_onnx(reference).SerializeToString())
    shares = [session.run(None, {"features": row[None]})[0][0] for row in rows[:10]]
    np.testing.assert_allclose(shares, reference.predict_proba(rows[:10]), atol=1e-5)


def test_unseen_simulated_events_are_named_and_better_than_by_the_papers_method():
    rng, right = np.random.default_rng(12_345), {"array": 0, "paper": 0}
    classifiers = {method: Classifier(method) for method in right}
    for label in scenes.CLASSES * 12:
        blocks = scenes.Scene.random(label, rng).blocks()
        for _, evidence in scenes.heard(blocks, InfrasoundDetector.Settings.parse({}))[:1]:
            for method, classifier in classifiers.items():
                right[method] += classifier(evidence)[0] == label
    assert right["array"] >= 0.85 * 48
    assert 0.4 * 48 < right["paper"] < right["array"]


def test_ten_rejected_clips_stop_a_false_alarm_and_real_events_are_still_found(tmp_path):
    def door(rng, bearing_deg):
        times_s = np.arange(400) / 100
        ringing = np.sin(2 * np.pi * rng.uniform(2.7, 3.3) * times_s) * np.exp(-times_s / 0.5)
        return [replace(waveforms.blast(rng, bearing_deg)[0], samples=ringing)]

    def slam(seed):
        return sound(30 * seed, source=door, snr_db=22 + seed % 10, seed=seed)

    trainer().fit(
        [example(BACKGROUND, slam(seed), seed) for seed in range(10)], tmp_path / "site.onnx"
    )
    # A second lesson builds on the first.
    avalanches = [
        example("avalanche", sound(9, source=waveforms.rumble, seed=3), seed) for seed in range(2)
    ]
    trainer(model=tmp_path / "site.onnx").fit(avalanches, tmp_path / "next.onnx")
    for model in (tmp_path / "site.onnx", tmp_path / "next.onnx"):
        for seed in (21, 25):
            assert events_in(recorded(slam(seed), seed=seed))
            assert not events_in(recorded(slam(seed), seed=seed), model=model)
        assert [each.label for each in events_in(recorded(sound(80)), model=model)] == ["explosion"]
    assert "avalanche" in Classifier("array", model).model.card.labels


def test_rebuilding_is_repeatable(tmp_path, monkeypatch):
    monkeypatch.setitem(train.SCENES, "array", 6)
    for name in ("a.onnx", "b.onnx"):
        trainer().rebuild(None, tmp_path / name)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_the_papers_method_trains_at_another_beta_and_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "SCENES_FOR_OTHER_NMF", 9)
    thunder = sound(10, source=waveforms.thunder)
    trainer(method="paper", nmf_beta=0, nmf_rank=2).fit(
        [example("thunder", thunder)], tmp_path / "m.onnx"
    )
    (event,) = events_in(recorded(thunder, duration_s=130), model=tmp_path / "m.onnx")
    assert event.label == "lightning"


def test_the_papers_protocol_takes_records_cut_close_and_marks_a_leak(monkeypatch):
    monkeypatch.setattr(train, "SPLITS", 2)
    monkeypatch.setattr(train, "RANKS", (1,))
    alone = replace(SITE, offsets_m=np.zeros((1, 2)))
    examples = [
        example(label, sound(0, 0, source, snr_db=40, seed=seed), seed, alone)
        for label, source in (("explosion", waveforms.eruption), ("lightning", waveforms.thunder))
        for seed in range(5)
    ]
    (table,) = trainer().paper_protocol(examples)
    assert [row[:2] for row in table.rows] == [["2", "1"], ["1", "1"], ["0", "1"]]
    assert table.rows[0][2] == 1
    assert not table.leaky
    assert trainer().paper_protocol([replace(each, group="one") for each in examples])[0].leaky
    with pytest.raises(FieldearError, match="needs 4 recordings"):
        trainer().paper_protocol(examples[:7])
