import numpy as np
import pytest

from juece.learning import Head, learn, learner

TOPICS = {
    "billing": ["invoice", "refund", "charged", "发票", "退款"],
    "delivery": ["parcel", "courier", "shipping", "快递", "包裹"],
    "account": ["password", "login", "username", "密码", "登录"],
}


def noise(rng, words=4):
    return " ".join("".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 5)) for _ in range(words))


def rows(count, seed=0, flipped=0.0):
    rng = np.random.default_rng(seed)
    topics = rng.integers(3, size=count)
    texts = [f"{noise(rng)} {rng.choice(list(TOPICS.values())[topic])}" for topic in topics]
    return texts, np.eye(3)[np.where(rng.random(count) < flipped, rng.integers(3, size=count), topics)]


def accuracy(probabilities, targets):
    return (probabilities.argmax(1) == targets.argmax(1)).mean()


@pytest.mark.parametrize("block", [5000, 200])
def test_held_out_rows_foretell_the_accuracy_and_the_confidence_on_new_ones(block, monkeypatch):
    monkeypatch.setattr(learner, "BLOCK", block)
    texts, targets = rows(600, flipped=0.3)
    fitted = learn(texts, targets, list(TOPICS))
    new, truth = rows(1000, seed=1, flipped=0.3)
    found = fitted.head.probabilities(new)
    assert accuracy(found, truth) > 0.75  # 0.8 is the most that the flipped labels allow
    assert accuracy(fitted.held_out, targets) == pytest.approx(accuracy(found, truth), abs=0.05)
    assert found.max(1).mean() == pytest.approx(accuracy(found, truth), abs=0.05)


@pytest.mark.parametrize("copy", [str, str.upper, "{}!".format, "#17 {}".format])
def test_duplicates_do_not_make_random_labels_look_learnable(copy):
    rng = np.random.default_rng(0)
    texts, targets = [noise(rng) for _ in range(200)], np.eye(2)[rng.integers(2, size=200)]
    twice = np.tile(targets, (2, 1))
    assert accuracy(learn([*texts, *map(copy, texts)], twice, ["no", "yes"]).held_out, twice) < 0.6


def test_an_option_without_rows_is_known_by_its_name():
    texts, targets = rows(30)
    head = learn(texts, np.pad(targets, ((0, 0), (0, 1))), [*TOPICS, "weather: rain or sunshine"]).head
    assert head.probabilities(["the weather is all rain"]).argmax() == 3


def test_soft_targets_are_matched():
    texts, targets = rows(300)
    found = learn(texts, 0.1 + 0.7 * targets, list(TOPICS)).head.probabilities(rows(100, seed=1)[0])
    assert found.max(1).mean() == pytest.approx(0.8, abs=0.05)


def test_vectors_tell_what_the_ngrams_cannot():
    rng = np.random.default_rng(0)
    targets = np.eye(3)[rng.integers(3, size=200)]
    texts, vectors = [noise(rng) for _ in targets], targets + rng.normal(5, 0.1, targets.shape)
    head = learn(
        texts[:50], targets[:50], list(TOPICS), vectors=vectors[:50], name_vectors=np.eye(3) + 5
    ).head
    assert accuracy(head.probabilities(texts[50:], vectors[50:]), targets[50:]) == 1


def test_options_that_are_not_exclusive_survive_saving(tmp_path):
    (left, first), (right, second) = rows(300), rows(300, seed=1)
    texts = [f"{one} {other}" for one, other in zip(left, right, strict=True)]
    head = learn(texts, np.maximum(first, second), list(TOPICS), exclusive=False).head
    np.savez(tmp_path / "head.npz", **head.arrays())
    found = Head(**np.load(tmp_path / "head.npz")).probabilities(["invoice for the parcel", "密码 login"])
    assert (found > 0.5).tolist() == [[True, True, False], [False, False, True]]


@pytest.mark.parametrize("texts", [["one"], ["", " "], ["same"] * 9, ["\ud800", "🙂", "1", "2"]])
def test_next_to_nothing_gives_probabilities(texts):
    fitted = learn(texts, [[1, 0]] * len(texts), ["a", "b"])
    assert np.allclose(fitted.held_out.sum(1), 1)
    assert fitted.head.probabilities(texts).argmax(1).tolist() == [0] * len(texts)
    assert fitted.head.probabilities([]).shape == (0, 2)


def test_rows_with_one_parent_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    stems, labels = [noise(rng) for _ in range(150)], np.eye(2)[rng.integers(2, size=150)]
    texts, twice = [f"{stem} {noise(rng, 1)}" for stem in stems * 2], np.tile(labels, (2, 1))
    assert accuracy(learn(texts, twice, ["", ""]).held_out, twice) > 0.8
    assert accuracy(learn(texts, twice, ["", ""], parents=stems * 2).held_out, twice) < 0.6
