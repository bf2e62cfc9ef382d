"""The dataset rows that a job trains and validates on."""

import numpy as np
from numpy.typing import NDArray

from nas_core.data.packed import PackedDataset
from nas_core.data.splits import Indices, hold_out
from nas_core.schema.plan import Plan
from nas_core.schema.reports import SplitOrigin


class RowSplits:
    """The dataset's train and validation splits, or new ones if the plan has a `holdout`."""

    def __init__(self, dataset: PackedDataset, plan: Plan) -> None:
        self._dataset = dataset
        self._seed = plan.seed
        self.train_rows = dataset.rows["train"]
        self.validation_rows = dataset.rows["val"]
        self.all_rows = np.union1d(self.train_rows, self.validation_rows)
        self.validation_origin: SplitOrigin = dataset.report.split_origins["val"]
        if plan.holdout:
            is_held_out = self.select_holdout(self.all_rows, plan.holdout)
            self.train_rows = self.all_rows[~is_held_out]
            self.validation_rows = self.all_rows[is_held_out]
            self.validation_origin = "made"

    def select_holdout(self, rows: Indices, fraction: float) -> NDArray[np.bool_]:
        """Return a mask of `fraction` of `rows`. Duplicates, groups and tiles stay together."""
        labels = self._dataset.rows["labels"][rows]
        groups = self._dataset.rows["groups"][rows]
        return hold_out(labels, fraction, self._seed, groups)
