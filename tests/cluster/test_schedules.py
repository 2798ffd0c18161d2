"""The tests follow the same schedules through their life, so they run in order."""

from pathlib import Path

import pytest
from zenml.client import Client

from tests.cluster.harness import LINES, kubectl, objects, pipeline_keys, tokext, wait_for, write_yaml
from tokext.cli.main import main
from tokext.pipelines.runtime.launch import run_report

EVERY_MINUTE = "* * * * *"
NEVER = "0 0 30 2 *"


class Schedules:
    def __init__(self, cluster):
        self.cluster = cluster
        self.file = cluster.folder / "schedules.yaml"

    def model(self, language):
        return f"{self.cluster.name}-{language}"

    def write(self, keys=None, **crons):
        for language in crons:
            own = pipeline_keys(self.cluster.prefix, registry={"name": self.model(language)}, **(keys or {}))
            write_yaml(self.cluster.folder / f"{language}.yaml", own)
        entries = [{"language": name, "cron": cron, "config": f"{name}.yaml"} for name, cron in crons.items()]
        return write_yaml(self.file, {"schedules": entries})

    def apply(self, keys=None, **crons):
        return {row["name"]: row["change"] for row in tokext("schedule", "apply", "-c", self.write(keys, **crons))}

    def ticks(self, language):
        schedule = Client().get_schedule(f"tokext:tokext:{language}", allow_name_prefix_match=False)
        return Client().list_pipeline_runs(schedule_id=schedule.id, sort_by="asc:created").items

    def finished_tick(self, language, index):
        wait_for("a tick", lambda: [run for run in self.ticks(language)[index:] if run.status.is_finished])
        run = Client().get_pipeline_run(self.ticks(language)[index].id)
        assert run.status.value == "completed"
        return run

    def versions(self, language):
        return len(self.cluster.mlflow.search_model_versions(f"name = '{self.model(language)}'"))


@pytest.fixture(scope="module")
def schedules(cluster, direct):
    return Schedules(cluster)


def executed(run):
    return {name for name, step in run.steps.items() if step.status.value != "cached"}


def cron_jobs():
    return {job["metadata"]["name"].split("-")[0]: job for job in objects("cronjobs")}


def test_apply_makes_a_cron_job_for_each_language_once(schedules):
    assert schedules.apply(hindi=NEVER, marathi=NEVER) == {"hindi": "created", "marathi": "created"}
    made = cron_jobs()
    assert {name: job["spec"]["concurrencyPolicy"] for name, job in made.items()} == dict.fromkeys(made, "Forbid")
    assert schedules.apply(hindi=NEVER, marathi=NEVER) == {"hindi": "unchanged", "marathi": "unchanged"}
    assert cron_jobs() == made
    listed = [(row["name"], row["cron"], row["state"]) for row in tokext("schedule", "list")]
    assert listed == [("hindi", NEVER, "waiting"), ("marathi", NEVER, "waiting")]


def test_a_tick_registers_a_version(schedules):
    assert schedules.apply(hindi=EVERY_MINUTE, marathi=NEVER) == {"hindi": "updated", "marathi": "unchanged"}
    report = run_report(schedules.finished_tick("hindi", 0))
    assert (report.version, report.new_version, report.aliases) == ("1", True, ["candidate", "ready"])


def test_a_tick_on_unchanged_data_registers_nothing(schedules):
    run = schedules.finished_tick("hindi", 1)
    assert executed(run) == {"open_run", "pin_corpus", "gather_texts", "gate_and_register", "fail_on_gates"}
    assert (run_report(run).new_version, schedules.versions("hindi")) == (False, 1)


def test_a_tick_after_a_new_shard_registers_a_version(schedules, cluster, capsys):
    cluster.store.pipe(f"{cluster.prefix}/corpus/2.txt", "".join(LINES[90:]).encode())
    wait_for("the third tick", lambda: schedules.ticks("hindi")[2:])
    # A running tick is not ended unasked, and it outlives a change of its cron expression.
    assert main(["schedule", "remove", "name=hindi"]) == 2
    assert "schedule_busy: " in capsys.readouterr().err
    assert schedules.apply(hindi=NEVER, marathi=EVERY_MINUTE) == {"hindi": "updated", "marathi": "updated"}
    wait_for("the other language's tick", lambda: schedules.ticks("marathi"))
    assert schedules.apply(hindi=NEVER, marathi=NEVER) == {"hindi": "unchanged", "marathi": "updated"}
    report = run_report(schedules.finished_tick("hindi", 2))
    assert (report.version, report.new_version, schedules.versions("hindi")) == ("2", True, 2)


def test_the_other_language_registers_its_own_model(schedules):
    report = run_report(schedules.finished_tick("marathi", 0))
    assert (report.model_name, report.new_version) == (schedules.model("marathi"), True)


def test_ticks_of_a_language_did_not_overlap(schedules):
    first, second, third = schedules.ticks("hindi")
    assert first.end_time < second.created and second.end_time < third.created
    assert (third.end_time - third.created).total_seconds() > 60, "no tick came due during a run"


def test_a_tick_does_not_undo_a_rollback(schedules):
    name = schedules.model("hindi")
    tokext("promote", f"models:/{name}/2")
    assert tokext("rollback", name, "reason=a test")["version"] == 1
    schedules.apply(hindi=EVERY_MINUTE, marathi=NEVER)
    wait_for("the fourth tick", lambda: schedules.ticks("hindi")[3:])
    schedules.apply(hindi=NEVER, marathi=NEVER)
    report = run_report(schedules.finished_tick("hindi", 3))
    assert report.version == "2" and "owners_choice" in [check.name for check in report.gates.checks if check.is_unmet]
    assert int(schedules.cluster.mlflow.get_model_version_by_alias(name, "ready").version) == 1


def test_two_counting_pods_gave_the_tokenizer_of_one(schedules, direct, cluster):
    one_pod = schedules.finished_tick("hindi", 0)
    assert "count_words" in executed(one_pod) and "count_shard_0" not in one_pod.steps
    assert {"count_shard_0", "count_shard_1"} <= executed(direct.run)
    folders = [
        tokext("handoff", f"models:/{name}/1")["hf_model_path"] for name in (cluster.name, schedules.model("hindi"))
    ]
    two, one = (Path(folder, "tokenizer.json").read_bytes() for folder in folders)
    assert two == one


def test_apply_mends_drift_and_remove_leaves_nothing(schedules):
    wait_for("the ticks' jobs to end", lambda: all(row["state"] == "waiting" for row in tokext("schedule", "list")))
    kubectl("delete", "cronjob", cron_jobs()["hindi"]["metadata"]["name"])
    assert schedules.apply(hindi=NEVER, marathi=NEVER) == {"hindi": "replaced", "marathi": "unchanged"}
    assert schedules.apply({"count_shards": 3}, hindi=EVERY_MINUTE) == {"hindi": "replaced", "marathi": "removed"}
    assert cron_jobs().keys() == {"hindi"}

    (run,) = wait_for("a tick", lambda: schedules.ticks("hindi"))
    tracked = wait_for("its MLflow run", lambda: Client().get_pipeline_run(run.id).run_metadata.get("mlflow_run_id"))
    for change in ("removed", "absent"):
        removed = tokext("schedule", "remove", "-c", str(schedules.file), "force=true")
        assert removed == [{"name": "hindi", "change": change}]
    assert (tokext("schedule", "list"), cron_jobs()) == ([], {})
    assert Client().get_pipeline_run(run.id).status.value == "failed"
    assert schedules.cluster.mlflow.get_run(tracked).info.status == "FAILED"
    assert "zenml-token" not in kubectl("get", "secrets")
