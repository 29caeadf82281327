"""Tables as people save them are read correctly, or rejected with the cause."""

import gzip
import io
import json
import shutil

import openpyxl
import pytest
from report_fixtures import write_run

from dqn_zoo_lite.errors import UserError
from dqn_zoo_lite.studies.report.analysis import entries, variants
from dqn_zoo_lite.studies.report.readers import tables
from dqn_zoo_lite.studies.report.readers.discovery import read_inputs

EXPECTED = {("mine", "ms_pacman"): [7127.7], ("mine", "pong"): [-20.5]}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="mine.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


def read_entries(*paths, protocol="noop_30min", columns=()):
    inputs = read_inputs(paths, protocol, columns)
    groups = variants.group_runs(inputs.runs, inputs.notes)
    return entries.pool_scores(groups, inputs.notes), "\n".join(inputs.notes)


def read_scores(*paths, **options):
    return {
        (str(entry.label), game): [score.value for score in scores]
        for entry in read_entries(*paths, **options)[0]
        for game, scores in entry.scores.items()
    }


def encode_workbook(number_format="General", **sheets):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        sheet["B2"].number_format = number_format
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "agent,game,score\nmine,ms_pacman,7127.7\nmine,pong,-20.5\n",
        '\ufeffAgent, Game, Score\r\nmine, Ms. Pac-Man, "7,127.7"\r\n\r\n,,\r\nmine, PONG, -20.5',
        "Scores, by game\n\nscore;game;agent\n7.127,7;MsPacman;mine\n\u221220,5;Pong;mine\n",
        "sep=;\ngame;mine\nms pacman;7\u00a0127,7\npong;-20,5\n",
        "Game\tmine\tmine_std\nMs Pacman\t7,127.7\t3\nPong\t-20.5\t1\nMedian\t55%\t\nSource: me\n",
        "| Game | mine |\n|:---|---:|\n| Ms. Pac-Man | **7,127.7** |\n| `Pong` | -20.5 |\n",
        "game,score\nALE/MsPacman-v5,7.1277e3\nPongNoFrameskip-v4,-20.50\n",
        ",agent,game,seed,score\n0,mine,ms_pacman,1,7127.7\n1,mine,pong,1,-20.5\n",
        ",mine\nms_pacman,7127.7\npong,-20.5\n",
        "Title,mine\nms_pacman,7127.7\npong,-20.5\n",
        ",My scores,\ngame,mine,status\nms_pacman,7127.7,checked\npong,-20.5,\n",
        "game,mine\nms_pacman,7127.7,\npong,-20.5,\n",
        "game,mine\nms_pacman,7127.7\ngame,mine\npong,-20.5\nalien,n/a\nqbert,\n",
        "game,Random Score,Avg. Human,mine\nms_pacman,307.3,6951.6,7127.7\npong,-20.7,14.6,-20.5\n",
        "algo,env_id,mean_reward,std_reward\nmine,ms_pacman,7127.7,1\nmine,pong,-20.5,2\n",
        "seed,game,RawScoreAverage,ScoreNormalized\n1,ms_pacman,7127.7,1.03\n2,pong,-20.5,0.01\n",
        "game,mine,mine rank,mine (%),HNS,Rank\nms_pacman,7127.7,1,103,1,2\npong,-20.5,2,1,0,1\n",
        "game,mean,std\nms_pacman,7127.7,5\npong,-20.5,1\n",
        "game,mine\nms_pacman,7127.7 \u00b1 30\npong,-20.5 (1.5)\n",
        "Method,Ms. Pac-Man,Pong,Mean\nmine,7127.7,-20.5,3553.6\nHuman,6951.6,14.6,3483\n",
        "game,seed,score\nms_pacman,1,7127.7\npong,1,-20.5\npong,mean,-20.5\npong,Std. dev.,0\n",
        "agent,game,score\nmine,ms_pacman,7127.7\nmine,pong,-20.5\nAverage,pong,-20.5\n",
    ],
)
def test_equivalent_tables_give_same_scores(write_file, text):
    assert read_scores(write_file(text)) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", ["\u00e9", "Gr\u00f6\u00dfe \u2013 neu", "plain"])
def test_encodings_give_same_label(write_file, encoding, label):
    path = write_file(f"game,{label}\npong,3 \u00b1 1\n".encode(encoding))
    assert read_scores(path) == {(label, "pong"): [3]}


@pytest.mark.parametrize(
    "value",
    [
        {"MsPacman": [7127.7], "Pong": [-20.5]},
        {"MsPacman": 7127.7, "Pong": -20.5},
        {"mine": {"MsPacman": [7127.7], "Pong": [-20.5]}},
        {"MsPacman": {"mine": 7127.7}, "Pong": {"mine": -20.5}},
        [{"game": "ms_pacman", "score": 7127.7}, {"score": -20.5, "game": "pong"}],
        [
            {
                "task": "atari_ms_pacman",
                "method": "mine",
                "seed": 0,
                "xs": [0, 9],
                "ys": [1, 7127.7],
            },
            {"task": "atari_pong", "method": "mine", "seed": 0, "xs": [0, 8], "ys": [None, -20.5]},
        ],
    ],
)
def test_json_layouts_give_same_scores(write_file, value):
    content = json.dumps(value).encode()
    assert read_scores(write_file(content, "mine.json")) == EXPECTED
    assert read_scores(write_file(gzip.compress(content), "mine.json.gz")) == EXPECTED


def test_json_lists_are_seeds(write_file):
    path = write_file('{"Pong": [1, 2.125, 3], "Robot Tank": [4]}', "a.json")
    assert read_scores(path) == {("a", "pong"): [1, 2.125, 3], ("a", "robotank"): [4]}


def test_repeated_json_key_is_rejected(write_file):
    with pytest.raises(UserError, match="repeats the key 'Pong'"):
        read_scores(write_file('{"Pong": [1], "Pong": [2]}', "a.json"))


def test_dopamine_curves_repeat_iterations_per_seed(write_file):
    points = [(0, -21), (1, 5), (0, -20), (1, 7)]
    rows = [{"Iteration": i, "Value": value, "Agent": "C51"} for i, value in points]
    path = write_file(json.dumps(rows), "pong.json")
    assert read_scores(path) == {("C51", "pong"): [5, 7]}
    assert read_inputs([path]).runs[1].curve["frame"].tolist() == [1e6, 2e6]


def test_each_worksheet_is_a_table(write_file):
    content = encode_workbook(
        dqn=[["game", "score"], ["pong", 1.234]], iqn=[["Results"], ["game", "score"], ["pong", 2]]
    )
    assert read_scores(write_file(content, "a.xlsx")) == {
        ("dqn", "pong"): [1.234],
        ("iqn", "pong"): [2],
    }


def test_percent_formatted_cell_is_rejected(write_file):
    content = encode_workbook("0.0%", dqn=[["game", "score"], ["pong", 0.935]])
    with pytest.raises(UserError, match=r"row 2: cannot read '93\.5%'"):
        read_scores(write_file(content, "a.xlsx"))


def test_unreadable_file_in_directory_is_noted(write_file, tmp_path):
    write_file(b"PK\x03\x04\xff", "corrupt.xlsx")
    write_file("# Notes\n", "README.md")
    write_file("game,dqn\npong,1\n")
    (entry,), notes = read_entries(tmp_path)
    assert str(entry.label) == "dqn"
    assert "Cannot read" in notes and "corrupt.xlsx" in notes and "README.md" in notes


def test_table_titled_normalized_is_left_out(write_file):
    scores = {"Raw scores, not normalized": 14.6, "## Human-normalized scores": 100}
    parts = [
        f"{title}\n\n| game | a |\n|---|---|\n| pong | {x} |\n\n" for title, x in scores.items()
    ]
    path = write_file("".join(parts), "a.md")
    assert read_scores(path) == {("a", "pong"): [14.6]}
    assert "says that its scores are normalized" in read_entries(path)[1]
    assert read_scores(write_file("Normalized scores\ngame,a\npong,1\n")) == {}


def test_agent_name_may_start_with_statistic(write_file):
    path = write_file("agent,game,score\nMax entropy,pong,1\nMax,pong,1\n")
    assert read_scores(path) == {("Max entropy", "pong"): [1]}


def test_average_of_agents_is_not_an_agent(write_file):
    path = write_file("game,a,prioritized_rank,Average,Gain over a\npong,1,3,2,2\n")
    assert read_scores(path) == {("a", "pong"): [1], ("prioritized_rank", "pong"): [3]}


@pytest.mark.parametrize(
    "text",
    [
        "game,seed 1,seed 2,mean\npong,1,3,2\n",
        "game,0,1\npong,1,3\n",
        "agent,game,run_1,run_2,std\nmine,pong,1,3,1.4\n",
        "game,mine_seed1,mine_seed2\npong,1,3\n",
    ],
)
def test_seed_columns_are_runs_of_one_agent(write_file, text):
    assert read_scores(write_file(text)) == {("mine", "pong"): [1, 3]}


def test_gym_ids_outside_atari_have_no_atari_protocol(write_file):
    text = (
        "game,a\nCartPole-v1,500\ncustom:maze,3\nPong-ram-v4,1\nMinAtar/Breakout-v1,9\nPong-v5,2\n"
    )
    actual = {e.conditions.protocol: list(e.scores) for e in read_entries(write_file(text))[0]}
    assert actual == {
        "non_atari": [
            "custom:maze",
            "gym:CartPole-v1",
            "gym:MinAtar/Breakout-v1",
            "gym:Pong-ram-v4",
        ],
        "noop_30min": ["pong"],
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('game,a\nalien,"1,234"\n', 1234),
        ("game,a\nalien,1.234\n", 1.234),
        ("game;a\nalien;1,234\npong;2.5\n", 1234),
        ("game;a\nalien;1,234\npong;2,5\n", 1.234),
        ("game;a\nalien;1.234\npong;2,5\n", 1234),
        ("game;a\nalien;0,234\n", 0.234),
    ],
)
def test_other_cells_determine_decimal_separator(write_file, text, expected):
    assert read_scores(write_file(text))["a", "alien"] == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agent,game,score\na,pong,1\na,alien,7,127.7\n", "row 3: 4 cells; expected 3"),
        ("game,a,b\npong,1,2\nalien,7,127.7,\n", "row 3: 4 cells"),
        ("game,a,b\npong,1\n", "row 2: 2 cells"),
        ("game,a,\nalien,7,127.7\n", "row 2: '127.7' is in column 3, which has no name"),
        ("game;a\nalien;1,234\n", "row 2: '1,234' could have a decimal or a thousands"),
        ("game;a\nalien;1,5\npong;2.5\n", "row 2: '1,5' has a decimal comma, but '2.5' in row 3"),
        ("title\n\ngame,a\npnog,1\n", "row 4: Unknown game 'pnog'. Did you mean 'pong'"),
        (",a\nalien,1\npnog,1\npong,2\n", "row 3: Unknown game 'pnog'"),
        ("game,a\nPnogNoFrameskip-v4,1\n", "row 2: Unknown game 'Pnog'"),
        ("agent,Alien,Pnog\na,1,2\n", "Unknown game 'Pnog'"),
        ("game,a\npong,93.5%\n", "row 2: .* raw scores"),
        ("game,a\npong,inf\nalien,1\n", "row 2: cannot read 'inf'"),
        ('game,a\npong,"1\nalien,2\n', "row 2: .*quotation"),
        ("agent,game,score\n,pong,1\n", "row 2: the agent is empty"),
        ("agent,game,score\na,pong,1\na,Pong,2\n", r"row 3: a already has a score .*row 2\)"),
        (
            "game,seed,a\npong,1,1\npong,1.0,2\n",
            "row 3: a already has a score for pong with seed 1",
        ),
        ("game,seed,a\npong,1,1\npong,2,3\npong,Mittel,2\n", "row 4: the seed is 'Mittel'"),
        ("game,seed,a\npong,1,1\npong,2,3\npong,,2\n", "row 4: the seed is ''"),
        ("game,a,a\npong,1,2\n", "two columns of scores have the same name"),
        ("agent,game,points\na,pong,1\n", "no column of raw scores.*--columns"),
        ("game,hns\npong,0.5\n", "no column of raw scores"),
        ("agent,game,train_return,eval_return\na,pong,1,2\n", "could be the score.*--columns"),
        ("algo,model,game,score\na,b,pong,1\n", "could be the agent.*--columns"),
        ("game,seed,tau,score\npong,1,0.1,1\npong,2,0.2,1\n", "could be the score.*--columns"),
        ("agent,game,seed,tau,score\na,pong,1,0.1,1\na,pong,2,0.2,1\n", "condition:tau"),
        ("learner,game,score\na,pong,1\nb,pong,2\n", "agent:learner"),
        ("game,protocol,a\npong,noop_5min,1\n", "row 2: its protocol is noop_5min, but --protocol"),
        ("game,a\n", "no scores"),
        ("", "no header row"),
        ("a,pong,1\n", "no header row"),
        ("alien,1\npong,2\n", "no header row"),
    ],
)
def test_error_names_row_and_cause(write_file, text, message):
    with pytest.raises(UserError, match=f"mine.csv.*{message}"):
        read_scores(write_file(text))


def test_columns_flag_assigns_roles(write_file):
    path = write_file("who,rom,tau,hours,score,points\na,pong,0.1,7,0.5,1\na,pong,0.2,8,0.6,2\n")
    columns = ["agent:who", "game:rom", "condition:tau", "ignore:hours", "score:Points"]
    actual = read_scores(path, columns=columns)
    assert actual == {("a (tau=0.1)", "pong"): [1], ("a (tau=0.2)", "pong"): [2]}
    with pytest.raises(UserError, match="no table has a column named typo"):
        read_scores(path, columns=[*columns, "seed:typo"])
    with pytest.raises(UserError, match="--columns takes ROLE:COLUMN"):
        read_scores(path, columns=["points"])


@pytest.mark.parametrize(("name", "encode"), [("a.csv", bytes), ("a.csv.gz", gzip.compress)])
def test_size_limit_applies_to_decompressed_bytes(write_file, monkeypatch, name, encode):
    monkeypatch.setattr(tables, "MAX_BYTES", 100)
    with pytest.raises(UserError, match="over the limit"):
        read_scores(write_file(encode(b"game,a\npong,1" + 200 * b"\n"), name))


@pytest.mark.parametrize("archive_format", ["tar", "gztar", "xztar", "zip"])
def test_archive_is_rejected_by_name(write_file, tmp_path, archive_format):
    path = write_file("game,score\npong,1\n", "results/dqn.csv")
    archive_name = shutil.make_archive(tmp_path / "results", archive_format, path.parent)
    with pytest.raises(UserError, match="is an archive"):
        read_scores(tmp_path / archive_name)


def test_rows_with_different_conditions_are_not_pooled(write_file):
    text = "agent,game,seed,frames,score\na,pong,1,1e7,1\na,pong,2,5e7,2\na,pong,3,50000000,3\n"
    assert read_scores(write_file(text)) == {
        ("a (frames=10000000)", "pong"): [1],
        ("a (frames=50000000)", "pong"): [2, 3],
    }


def test_conditions_that_differ_between_agents_are_noted(write_file):
    _, notes = read_entries(write_file("agent,game,sticky,score\na,pong,TRUE,1\nb,pong,false,2\n"))
    assert "conditions differ in sticky: true for a; false for b" in notes


@pytest.mark.parametrize(
    ("names", "header", "cells", "expected"),
    [
        (("ours.csv", "base.csv"), "AverageReturn", ("1", "1"), ["base", "ours"]),
        (("x/scores.csv", "y/scores.csv"), "score", ("1", "1"), ["x/scores", "y/scores"]),
        (("high.csv", "low.csv"), "agent,score", ("a,1", "a,1"), ["high/a", "low/a"]),
        (("trial_1/a.csv", "trial_2/a.csv"), "score", ("1", "1"), ["trial_1/a", "trial_2/a"]),
        (("seed0.csv", "seed1.csv"), "agent,score", ("a,1", "a,1"), ["a"]),
        (("seed0.csv", "seed1.csv"), "agent,k,score", ("a,3,1", "a,4,1"), ["a (k=3)", "a (k=4)"]),
    ],
)
def test_files_are_pooled_only_as_seeds_of_one_experiment(
    write_file, names, header, cells, expected
):
    paths = [
        write_file(f"game,seed,{header}\npong,{seed},{cells[seed]}\n", name)
        for seed, name in enumerate(names)
    ]
    assert [label for label, _ in read_scores(*paths)] == expected


def test_roles_and_omissions_are_recorded(write_file):
    path = write_file("game,human,a,notes\npong,9.3,1,x\nalien,6875.4,,\nMean,1,1,\n")
    inputs = read_inputs([path])
    (roles,) = inputs.tables_by_roles
    assert roles.startswith("game: 'game'; human: 'human'; score: 'a'; left out: 'notes'")
    assert "assumed to be noop_30min" in roles
    for note in (
        "left out: 4",
        "empty score: 3",
        "2 games. They are those of --protocol=noop_5min",
    ):
        assert note in "\n".join(inputs.notes)


def test_similar_agent_names_are_noted(write_file):
    text = "agent,game,score\ndqn,pong,1\nDQN.,alien,2\n\u00e9,pong,1\ne\u0301,alien,2\n"
    actual, notes = read_entries(write_file(text))
    assert notes == "Treated as different agents despite similar names: DQN.; dqn."
    assert len(actual) == 3


# Breakout's baselines are 1.7 and 30.5.
ONE_RUN = "iteration,frame,eval_episode_return,normalized_return\n0,0,1.7,0\n1,1000000,59.3,2.0\n"


@pytest.mark.parametrize(
    ("name", "agent", "seed"),
    [
        ("dqn.csv", "dqn", ""),
        ("c51/breakout/3/results.csv", "c51", "3"),
        ("iqn_breakout_2.csv", "iqn", "2"),
        ("double_q_Breakout_seed12.csv", "double_q", "12"),
    ],
)
def test_baselines_identify_game_of_dqn_zoo_run(write_file, name, agent, seed):
    (run,) = read_inputs([write_file(ONE_RUN, name)]).runs
    actual = (run.agent_path[-1], run.game, run.seed, run.curve_end.value)
    assert actual == (agent, "breakout", seed, 59.3)


def test_dqn_zoo_files_in_different_directories_are_not_pooled(write_file, tmp_path):
    names = ("fast/dqn/breakout/1", "fast/dqn/breakout/2", "slow/dqn/breakout/3")
    paths = [write_file(ONE_RUN, f"{name}/results.csv") for name in names]
    expected = {("fast/dqn", "breakout"): [59.3, 59.3], ("slow/dqn", "breakout"): [59.3]}
    assert read_scores(*paths) == read_scores(tmp_path) == expected


def test_results_copy_is_not_a_second_run(write_file, tmp_path):
    run_dir = write_run(tmp_path / "run", game="catch", scores=(-1, 0, 0.5))
    path = write_file((run_dir / "results.csv").read_bytes(), "first.csv")
    assert read_scores(tmp_path) == {("dqn", "catch"): [0.5]}
    assert read_scores(path) == {("first", "custom:first"): [0.5]}


def test_score_of_partial_episode_is_noted(write_file):
    text = "frame,eval_episode_return,eval_num_episodes\n0,5,9\n10,900,0\n"
    inputs = read_inputs([write_file(text, "atlantis.csv")])
    assert inputs.runs[0].game == "atlantis" and "row 3: no episode ended" in inputs.notes[0]


def test_concatenated_dqn_zoo_runs(write_file):
    rows = ["0,20,5,pong,1", "1,0,-21,pong,1", "2,0,-20,pong,2", "3,10,9,pong,2", "4,20,7,alien,1"]
    text = "\n".join([",frame,eval_episode_return,environment_name,seed", *rows])
    inputs = read_inputs([write_file(text, "iqn.csv")])
    actual = [(run.game, run.seed, run.is_finished, run.curve_end.value) for run in inputs.runs]
    assert actual == [("pong", "1", True, 5), ("pong", "2", False, 9), ("alien", "1", True, 7)]
    assert "ends at frame 10 of 20" in inputs.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE_RUN + ONE_RUN, "row 5: frame 0 is also in row 2"),
        (ONE_RUN.replace("2.0", "7.0"), "identifies the game"),
        (ONE_RUN.replace("1000000", ""), "row 3: the frame is empty"),
    ],
)
def test_invalid_dqn_zoo_file_is_rejected(write_file, text, message):
    with pytest.raises(UserError, match=message):
        read_scores(write_file(text))
