"""Models from the libraries that are built on PyMC."""

from typing import Any

import numpy as np
import pandas as pd


def marketing_mix(weeks: int) -> Any:
    """Sales from three channels, on the first weeks of one series."""
    from pymc_marketing import mmm

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.gamma(2, 1, (160, 3)), columns=["tv", "web", "radio"])
    sales = pd.Series(5 + np.tanh(table) @ [3, 2, 1] + rng.normal(0, 0.3, 160), name="y")
    model = mmm.MMM(
        date_column="date",
        channel_columns=list(table),
        target_column="y",
        adstock=mmm.GeometricAdstock(l_max=8),
        saturation=mmm.LogisticSaturation(),
        yearly_seasonality=2,
    )
    table["date"] = pd.date_range("2020-01-06", periods=160, freq="W-MON")
    model.build_model(table[:weeks], sales[:weeks])
    return model.model


def mixed_model(terms: str, rows: int = 1000) -> Any:
    """Bambi's logistic regression, with an effect for each group."""
    import bambi

    rng = np.random.default_rng(rows)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["age", "income"])
    table["group"] = pd.Categorical(rng.integers(20, size=rows))
    table["y"] = (rng.logistic(table.age - table.income) > 0).astype(int)
    model = bambi.Model(f"y ~ {terms} + (1 | group)", table, family="bernoulli")
    model.build()
    return model.backend.model
