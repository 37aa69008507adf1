"""Sends the golden cases through Ray Data, and writes the rows to the folder that it is given."""

import json
import sys
from pathlib import Path

import ray

from juece.task_file import load_task
from juece_server.ray_data import Apply, Label
from juece_server.workers.ray.session import join
from tests.cases import call, cases
from tests.servers import TINY


def main(folder):
    def answer(pipeline, row):
        return {"result": json.dumps(call(pipeline, json.loads(row["case"])).to_json())}

    join("local", cores=3)
    every = [param.values[0] for param in cases()]
    rows = [{"case": json.dumps(case), "text": case["request"].get("text", "")} for case in every]
    data = ray.data.from_items(rows, override_num_blocks=4)
    for kind, first in ((Apply, answer), (Label, load_task(folder / "task.json"))):
        data = data.map_batches(
            kind,
            fn_constructor_args=[first, TINY],
            fn_constructor_kwargs={"precision": "float32", "cache_mb": 16},
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=1),
            num_cpus=1,
        )
    data.write_parquet(folder / "rows")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
