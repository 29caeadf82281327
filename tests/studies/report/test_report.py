"""Whole reports, from run directories and published scores to the files that they write."""

import html.parser
import shutil

import numpy as np
import pytest
from report_fixtures import DEFAULTS, compute_raw_score, read_rows, write_evaluation, write_run

from dqn_zoo_lite import studies
from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.reference import published_scores
from dqn_zoo_lite.studies.report import command
from dqn_zoo_lite.studies.report.writers import blocks, latex


@pytest.fixture
def write_tables(tmp_path, monkeypatch):
    """Reports on tmp_path without the figures, which take most of the time."""
    monkeypatch.setattr(command, "_draw_figures", lambda *_: ())

    def write_tables(paths=(tmp_path,), **options):
        text = command.write_report(paths, tmp_path / "report", **options)
        return text, read_rows(tmp_path / "report/summary.csv")

    return write_tables


def get_cells(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def get_numbers(rows, *names):
    return np.array(get_cells(rows, *names), float)


def get_labels(rows):
    return [row["agent"] for row in rows]


def test_double_dqn_tables_1_and_2(write_tables, tmp_path):
    _, rows = write_tables([], published=["van_hasselt_2016"])
    assert list(rows[0])[:7] == ["agent", "protocol", "games", "seeds", "median", "mean", "iqm"]
    assert get_cells(rows, "protocol", "games") == 2 * [("noop_5min", "49")] + 3 * [
        ("human_starts", "49")
    ]
    paper = [(93.5, 241.1), (114.7, 330.3), (47.5, 122.0), (88.4, 273.1), (116.7, 475.2)]
    np.testing.assert_allclose(get_numbers(rows, "median", "mean"), paper, atol=0.1)
    assert not any(row["printed_difference"] for row in rows)
    scores = read_rows(tmp_path / "report/scores.csv")
    road_runner = [r for r in scores if (r["game"], r["protocol"]) == ("road_runner", "noop_5min")]
    assert get_numbers(road_runner, "human_normalized").round().tolist() == [[233], [617]]


@pytest.mark.parametrize(("protocol", "median"), [("noop_5min", 93.5), ("noop_30min", 79.3)])
def test_protocol_selects_baselines_of_score_table(write_tables, tmp_path, protocol, median):
    scores = published_scores.get_columns("van_hasselt_2016")[0].scores
    (tmp_path / "t.csv").write_text("game,dqn\n" + "".join(f"{g},{s}\n" for g, s in scores.items()))
    _, (row,) = write_tables(protocol=protocol)
    assert float(row["median"]) == pytest.approx(median, abs=0.05)


def test_differing_printed_summary_is_explained(write_tables):
    text, rows = write_tables([], published=["wang_2016"], protocol="noop_30min")
    assert float(rows[0]["mean"]) == pytest.approx(432.6, abs=0.05)
    assert rows[0]["printed_mean"] == "227.9" and "Video Pinball" in rows[0]["printed_difference"]
    assert "227.9" in text and "Video Pinball" in text


def test_agents_are_compared_over_shared_games(write_tables, tmp_path):
    for game, percent in (("pong", 10), ("alien", 30), ("skiing", 80)):
        write_run(tmp_path / game, game=game, scores=compute_raw_score(game, [0, 99, percent]))
    text, rows = write_tables(published=["van_hasselt_2019"])
    assert get_cells(rows, "agent", "games", "game_set", "kind") == [
        ("dqn", "2", "shared", "end of curve"),
        ("der (van_hasselt_2019)", "2", "shared", "published"),
        ("dqn", "3", "own", "end of curve"),
    ]
    np.testing.assert_allclose(get_numbers(rows, "median", "mean")[::2], [(20, 20), (30, 40)])
    assert rows[1]["printed_difference"] == "it is over 26 games, not 2"
    assert rows[0]["median_low"] == ""
    for note in (
        "Training lengths differ: 400k, 2M frames",
        "1 game missing from der (van_hasselt_2019): skiing",
        "24 games of the published columns missing from your results",
        "One seed gives no interval: dqn",
    ):
        assert note in text


def test_more_episodes_do_not_narrow_an_interval(write_tables, tmp_path):
    run_dirs = [write_run(tmp_path / str(seed), seed=seed) for seed in range(3)]
    results = []
    for repeats in (1, 50):
        for run_dir, percent in zip(run_dirs, (10, 20, 60), strict=True):
            write_evaluation(
                run_dir, list(compute_raw_score("pong", [percent - 5, percent + 5])) * repeats
            )
        _, rows = write_tables()
        results.append(get_numbers(rows, "seeds", "mean", "mean_low", "mean_high"))
    np.testing.assert_allclose(results, 2 * [[(3, 30, 10, 60)]])


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"dueling": False}, ["dqn (dueling)", "dqn (no dueling)"]),
        ({"n_steps": 1}, ["dqn (n_steps=1)", "dqn (n_steps=3)"]),
        (
            {"sticky_action_probability": 0.25},
            [f"dqn (sticky_action_probability={p})" for p in (0.0, 0.25)],
        ),
        ({"num_train_frames": 5}, [f"dqn (num_train_frames={n})" for n in (5, 1000000)]),
        ({"learning_rate": 0.1, "presets": ["a"]}, ["dqn", "dqn:a (learning_rate=0.1)"]),
        ({"schedule_frames": 9}, ["dqn (schedule_frames=9)", "dqn (schedule_frames=2000000)"]),
        ({"code": "b"}, ["dqn (code=aaaaaaaa)", "dqn (code=b)"]),
        ({"code_changes": ["c"]}, ["dqn (code=aaaaaaaa)", "dqn (code=aaaaaaaa+c)"]),
    ],
)
def test_different_training_is_never_pooled(write_tables, tmp_path, change, labels):
    write_run(tmp_path / "a", seed=1)
    write_run(tmp_path / "b", seed=2, **change)
    assert get_cells(write_tables()[1], "agent", "seeds") == [(label, "1") for label in labels]


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"snapshot": "last"}, ["dqn (best snapshot)", "dqn (last snapshot)"]),
        ({"epsilon": 0.05}, ["dqn (epsilon=0.001)", "dqn (epsilon=0.05)"]),
        ({"starts_sha256": "y"}, ["dqn (start points 1)", "dqn (start points 2)"]),
        ({"protocol": "noop_5min", "starts_sha256": None}, ["dqn", "dqn"]),
    ],
)
def test_different_evaluations_are_never_pooled(write_tables, tmp_path, change, labels):
    conditions = {"protocol": "starts", "starts_sha256": "x"}
    write_evaluation(write_run(tmp_path / "a", seed=1), [1], **conditions)
    write_evaluation(write_run(tmp_path / "b", seed=2), [2], **conditions | change)
    assert get_cells(write_tables()[1], "agent", "seeds") == [(label, "1") for label in labels]


def test_recorded_starts_are_separate_from_human_starts(write_tables, tmp_path):
    for game in ("pong", "alien"):
        run_dir = write_run(tmp_path / game, game=game)
        write_evaluation(run_dir, [compute_raw_score(game, 50)], "starts", starts_sha256=game)
    text, (user_row, *papers) = write_tables(protocol="starts", published=["van_hasselt_2016"])
    assert get_cells([user_row], "agent", "protocol", "games", "median") == [
        ("dqn", "starts", "2", "50")
    ]
    assert set(get_cells(papers, "protocol", "games")) == {
        ("noop_5min", "49"),
        ("human_starts", "49"),
    }
    assert "cannot be compared with published human-start scores" in text


def test_excluded_runs_are_listed(write_tables, tmp_path):
    write_evaluation(write_run(tmp_path / "good", seed=1), [1, 2, 3, 6], capped=1, rollovers=2)
    shutil.copytree(tmp_path / "good", tmp_path / "good_copy")
    write_evaluation(write_run(tmp_path / "stale", seed=2), [20], run_iterations=1)
    write_evaluation(write_run(tmp_path / "halfway", seed=3, scores=(0, 1)), [20])
    write_run(tmp_path / "new", seed=4, scores=())
    write_run(tmp_path / "unscored", seed=5, scores=[np.nan] * 3)
    (tmp_path / "other.csv").write_text("x,y\n1,2\n")
    text, _ = write_tables([tmp_path, tmp_path / "good/results.csv"])
    assert get_cells(read_rows(tmp_path / "report/scores.csv"), "agent", "seed", "score") == [
        ("dqn (best snapshot)", "1", "3"),
        ("dqn (end of curve)", "1", "10"),
        ("dqn (end of curve)", "2", "10"),
    ]
    for note in (
        "good_copy has the agent, settings, game and seed of",
        "evaluation_noop_30min.csv was written after iteration 1 of 2",
        "halfway is at iteration 1 of 2",
        "new is at iteration 0 of 2",
        f"training or after it: {tmp_path / 'unscored'}",
        f"was found in {tmp_path / 'other.csv'}",
        "time limit: pong 25%",
        "rollovers, left in the scores: pong (2)",
        "fewer than 200 episodes a run: 4 on every game",
    ):
        assert note in text


def test_time_limit_selects_protocol_of_curve(write_tables, tmp_path):
    for time_limit in (108_000, 18_000, 500):
        write_run(tmp_path / str(time_limit), scores=(0, 0, 9.3), max_frames_per_episode=time_limit)
    medians = {row["protocol"]: round(float(row["median"])) for row in write_tables()[1]}
    assert medians == {"noop_30min": 85, "noop_5min": 100, "cap_500": 85}


def test_games_without_baselines_keep_their_raw_scores(write_tables, tmp_path):
    write_run(tmp_path / "a", game="gym:CartPole-v1", scores=(9, 100, 487.5))
    text, rows = write_tables()
    assert get_cells(rows, "protocol", "games", "median") == [("non_atari", "0", "")]
    assert "gym:CartPole-v1 487.5" in " ".join(text.split())


@pytest.mark.parametrize(
    ("name", "message"),
    [("results.csv", "results.csv is corrupt"), ("evaluation_noop_30min.csv", "row 2 has 2 cells")],
)
def test_truncated_file_is_rejected(write_tables, tmp_path, name, message):
    write_evaluation(write_run(tmp_path / "a"), [1, 2])
    path = tmp_path / "a" / name
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(UserError, match=message):
        write_tables()


def test_other_files_are_never_replaced(write_tables, tmp_path):
    table = tmp_path / "report/scores.csv"
    table.parent.mkdir()
    table.write_text("game,a\npong,1\n")
    with pytest.raises(UserError, match="was not written by `report`"):
        write_tables([table])
    table.rename(tmp_path / "mine.csv")
    write_tables()
    with pytest.raises(UserError, match="would replace its input"):
        write_tables([table])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output_dir=o"], "Give a PATH"),
        (["."], "--output_dir"),
        ([".", "--output_dir=o"], "Found no runs and no scores"),
        (["absent", "--output_dir=o"], "absent does not exist"),
        (["--published=hasselt", "--output_dir=o"], "must be one of .*van_hasselt_2016"),
        (["--published=wang_2016", "--against=x", "--output_dir=o"], "none of: dqn .wang_2016"),
        (["--published=wang_2016", "--metric=loss", "--output_dir=o"], "no run has values of loss"),
        (["--published=wang_2016", "--value_games=Pong", "--output_dir=o"], "estimates for pong"),
    ],
)
def test_invalid_arguments_are_rejected(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        command.main(arguments)
    assert not (tmp_path / "o").exists()


def test_labels_and_notes_stay_text(tmp_path):
    label = r"=<b>$\x$_&|5%"
    (tmp_path / "t.csv").write_text(f"game,{label},_b\npong,1,2\n")
    output = tmp_path / "report"
    text = command.write_report([tmp_path / "t.csv"], output, notes=["Only <i>5%</i>"])
    assert label in text and text.startswith("- Only <i>5%</i>")
    assert read_rows(output / "summary.csv")[0]["agent"] == "'" + label
    latex, markdown = (output / "tables.tex").read_text(), (output / "tables.md").read_text()
    assert r"=\textless{}b\textgreater{}\$\textbackslash{}x\$\_\&\textbar{}5\% &" in latex
    assert r"| =&lt;b&gt;\$\\x\$\_&amp;\|5% " in markdown
    assert r"5\%" in latex and "Only &lt;i&gt;" in markdown

    page, tags, words = html.parser.HTMLParser(), [], []
    page.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    page.handle_data = words.append
    page.feed((output / "report.html").read_text())
    assert label in words and "Only <i>5%</i>" in words
    assert [a["src"][:15] for _, a in tags if "src" in a] == ["data:image/png;"]


def test_second_report_replaces_first(tmp_path, capsys):
    values = {"eval_value_estimate": [0, 2, 3], "eval_discounted_return": [0, 1, 1]}
    write_run(tmp_path / "a", "rainbow", columns=values)
    write_run(tmp_path / "b", "rainbow", dueling=False)
    output = tmp_path / "report"

    def list_figures():
        command.main([str(tmp_path), f"--output_dir={output}"])
        stems = {path.stem for path in output.glob("*.png")}
        assert stems == {path.stem for path in output.glob("*.pdf")}
        return stems

    curves = {"game_curves"}
    assert list_figures() == curves | {"value_estimates", "bars_noop_30min_1"}
    assert "rainbow (no dueling)" in capsys.readouterr().out
    shutil.rmtree(tmp_path / "a")
    (output / "mine.txt").write_text("kept")
    assert list_figures() == curves
    assert get_cells(read_rows(output / "summary.csv"), "agent") == [("rainbow",)]
    assert (output / "mine.txt").read_text() == "kept"


def test_published_iqm_comes_from_run_scores(write_tables):
    text, rows = write_tables([], published=["agarwal_2021", "schwarzer_2023"])
    der, drq, spr, bbf, _ = rows
    np.testing.assert_allclose(
        get_numbers([drq, spr], "iqm", "seeds"), [(28.0, 100), (33.7, 100)], atol=0.05
    )
    assert float(spr["iqm_low"]) == pytest.approx(32.6, abs=0.1)
    assert float(bbf["iqm"]) == pytest.approx(104.5, abs=2.5) and bbf["printed_iqm"] == "104.5"
    assert (der["iqm"], der["optimality_gap"], der["seeds"]) == ("", "", "")
    assert "only a mean per game: der (agarwal_2021)" in text


def test_means_with_deviations_give_no_iqm(write_tables, tmp_path):
    (tmp_path / "t.csv").write_text("game,a\npong,14.6 +/- 1\nboxing,0.1 +/- 1\n")
    assert get_cells(write_tables()[1], "median", "iqm") == [("50", "")]


def test_labels_show_swept_values_and_omit_shared_ones(write_tables, tmp_path):
    for rate in (0.001, 0.00025, 0.00005):
        overrides = {} if rate == DEFAULTS["learning_rate"] else {"learning_rate": rate}
        write_run(tmp_path / str(rate), dueling=False, **overrides)
    text, rows = write_tables()
    assert get_labels(rows) == [f"dqn (learning_rate={x})" for x in (5e-05, 0.00025, 0.001)]
    assert "equal in every run: no dueling" in text


def test_ablation_labels_show_only_their_change(write_tables, tmp_path):
    for name, overrides in enumerate([{}, {"dueling": False}, {"n_steps": 1}]):
        write_run(tmp_path / str(name), "rainbow", **overrides)
    expected = ["rainbow", "rainbow (n_steps=1)", "rainbow (no dueling)"]
    assert get_labels(write_tables()[1]) == expected


def test_label_flag_renames_agents(write_tables, tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", n_steps=1)
    renames = ["dqn (n_steps=1)=DQN, n=1", "der (van_hasselt_2019)=DER"]
    arguments = [str(tmp_path), f"--output_dir={tmp_path}/report", "--published=van_hasselt_2019"]
    command.main([*arguments, "--label", renames[0], f"--label={renames[1]}", "--against=DER"])
    assert get_labels(read_rows(tmp_path / "report/summary.csv")) == [
        "DQN, n=1",
        "dqn (n_steps=3)",
        "DER",
    ]
    with pytest.raises(UserError, match="--label would pool"):
        write_tables(label=["dqn (n_steps=1)=x", "dqn (n_steps=3)=x"])
    with pytest.raises(UserError, match=r"OLD must be one of: dqn \(n_steps=1\)"):
        write_tables(label=["dqn=x"])


def test_label_flag_merges_tables(write_tables, tmp_path):
    (tmp_path / "first.csv").write_text("game,seed,score\npong,1,0\n")
    (tmp_path / "second.csv").write_text("game,seed,score\npong,2,4\n")
    _, rows = write_tables(label=["first=mine", "second=mine"])
    assert get_cells(rows, "agent", "seeds") == [("mine", "2")]


def test_ignore_code_hash_pools_seeds(write_tables, tmp_path):
    write_run(tmp_path / "a", seed=1)
    write_run(tmp_path / "b", seed=2, code="b")
    assert "see --ignore_code_hash" in write_tables()[0]
    assert get_cells(write_tables(ignore_code_hash=True)[1], "agent", "seeds") == [("dqn", "2")]


@pytest.mark.parametrize(
    ("newer", "expected"),
    [
        ({}, [("dqn", "2")]),
        ({"game_mode": 1}, [("dqn", "1"), ("dqn (game_mode=1)", "1")]),
        ({"presets": ["sticky"]}, [("dqn", "1"), ("dqn:sticky", "1")]),
    ],
)
def test_setting_from_later_release_splits_only_if_overridden(
    write_tables, tmp_path, newer, expected
):
    write_run(tmp_path / "older", seed=1)
    write_run(tmp_path / "newer", seed=2, defaults=DEFAULTS | {"game_mode": 0}, **newer)
    text, rows = write_tables()
    assert get_cells(rows, "agent", "seeds") == expected
    assert ("predates these defaults: game_mode=0" in text) == (len(expected) == 1)


def test_changed_default_is_not_pooled(write_tables, tmp_path):
    write_run(tmp_path / "older", seed=1)
    write_run(tmp_path / "newer", seed=2, defaults=DEFAULTS | {"n_steps": 5, "game_mode": 0})
    assert get_labels(write_tables()[1]) == ["dqn (n_steps=3)", "dqn (n_steps=5)"]


def test_run_without_updates_is_labeled_untrained(write_tables, tmp_path):
    write_run(tmp_path / "a", "dqn", columns={"train_num_updates": 0})
    write_run(tmp_path / "b", "iqn", scores=(5, 0, 1), columns={"train_num_updates": [0, 0, 9]})
    write_evaluation(tmp_path / "b", [5])
    text, rows = write_tables()
    assert get_labels(rows) == ["dqn (untrained)", "iqn"]
    assert "b/evaluation_noop_30min.csv scores an untrained network" in text


def test_evaluations_outside_atari_have_no_atari_protocol(write_tables, tmp_path):
    run_dir = write_run(tmp_path / "a", game="catch")
    for protocol in ("noop_5min", "noop_30min"):
        write_evaluation(run_dir, [1], protocol, max_frames_per_episode=50)
    text, rows = write_tables()
    assert get_cells(rows, "protocol", "agent") == [
        ("non_atari", "dqn (evaluation=noop_5min)"),
        ("non_atari", "dqn (evaluation=noop_30min)"),
    ]
    assert text.startswith("Tasks outside Atari") and "no-op" not in text


def test_scores_csv_is_valid_input(write_tables, tmp_path):
    for seed in (1, 2):
        write_evaluation(write_run(tmp_path / str(seed), seed=seed), [seed, 8], capped=seed)
    _, expected = write_tables()
    _, actual = write_tables([shutil.copy(tmp_path / "report/scores.csv", tmp_path / "copy.csv")])
    names = ("agent", "seeds", "iqm", "mean_low")
    assert get_cells(actual, *names) == get_cells(expected, *names)


def test_latex_fragment_has_printed_names_and_bold_maximum(write_tables, tmp_path):
    (tmp_path / "t.csv").write_text(
        "game,a,b\nms_pacman,1000,900\nqbert,163.89,500\npong,-0.001,-3\n"
    )
    write_tables()
    lines = (tmp_path / "report/raw_noop_30min.tex").read_text().splitlines()
    assert lines[-5:-2] == [
        r"Ms. Pac-Man & \textbf{\boldmath 1,000.0} & 900.0 \\",
        r"Pong & \textbf{\boldmath 0.00} & $-$3.00 \\",
        r"Q{*}bert & 163.9 & \textbf{\boldmath 500.0} \\",
    ]
    assert "-0.0" not in (tmp_path / "report/tables.md").read_text()
    summary = (tmp_path / "report/summary_noop_30min.tex").read_text()
    assert r"& \textbf{\boldmath 77.0} \\" in summary  # The lower optimality gap.


def test_latex_labels_are_ascii():
    table = blocks.Table("t", "", ["\u03b5-gr\u00e9\u00dfy \u2264\u03bb\u4e2d"], [["1"]], "l")
    expected = (
        r"\ensuremath{\epsilon}-gr\'{e}\ss{}y \ensuremath{\le}\ensuremath{\lambda}{[}U+4E2D{]}"
    )
    assert expected in latex.render_fragment(table)


def test_load_results_returns_row_per_iteration(tmp_path):
    write_run(tmp_path / "a", seed=1, columns={"train_custom": [1, 2, 3]})
    write_run(tmp_path / "b", seed=2, scores=(4, 5))
    results = studies.load_results(str(tmp_path))
    columns = ["agent", "seed", "finished", "frame", "eval_episode_return"]
    assert results[columns].iloc[[2, 4]].to_numpy().tolist() == [
        ["dqn", 1, True, 2_000_000, 10],
        ["dqn", 2, False, 1_000_000, 5],
    ]
    assert results["train_custom"].fillna(0).tolist() == [1, 2, 3, 0, 0]
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="no run with results"):
        studies.load_results(tmp_path / "empty")


def test_defaults_that_follow_the_environment_do_not_split_an_agent(write_tables, tmp_path):
    for index, (game, vmax) in enumerate({"gym:A-v0": 10, "gym:B-v0": 50}.items()):
        write_run(tmp_path / str(index), "c51", game, defaults=DEFAULTS | {"vmax": vmax})
    write_tables()
    assert get_labels(read_rows(tmp_path / "report/scores.csv")) == ["c51", "c51"]


def test_game_variation_that_all_runs_share_is_noted(write_tables, tmp_path):
    write_run(tmp_path / "run", game_mode=1)
    assert "dqn sets --game_mode, so its games differ" in " ".join(write_tables()[0].split())
