from juece_server.model.learnt import LEARNT, Learnt, write_learnt


def written(folder, texts, base=None):
    write_learnt(folder, texts, base)
    return Learnt.model_validate_json((folder / LEARNT).read_text())


def test_trying_every_value_does_not_single_out_a_secret(tmp_path):
    learnt = written(tmp_path, ["My account is 123456.", *(f"Another text, number {n}" for n in range(50))])
    found = [n for n in range(300_000) if f"my account is {n:06}" in learnt]
    assert 123456 in found
    assert 15 <= len(found) <= 60  # about one in 10,000


def test_a_model_keeps_what_its_base_learnt(tmp_path):
    learnt = Learnt()
    for texts in ["one", "two"], ["three", "four"], [], ["five"]:
        learnt = written(tmp_path, texts, learnt)
    assert [word in learnt for word in ("one", "Two!", "three", "five", "six")] == [True] * 4 + [False]
