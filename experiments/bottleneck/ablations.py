"""One part of a bottleneck changed at a time."""

from itertools import product

import polars as pl
from setting import Setting

from jaxkt.errors import InputError


def oracle(setting: Setting) -> None:
    """The decoder given true states, beside the whole bottleneck."""
    p = setting.predictions({"oracle": setting.oracle(setting.states), "lbm": setting.language_model()})
    setting.show("oracle", setting.exam.rows(p | setting.exam.references()))


def length(setting: Setting) -> None:
    """Accuracy by the budget of a summary, beside Direct."""
    budgets = setting.size([32, 64, 128, 256, 512], [4, 8])
    models = {"direct": setting.language_model("direct")}
    models |= {str(budget): setting.language_model(budget=budget) for budget in budgets}
    direct, *own = setting.exam.rows(setting.predictions(models))
    rows = [row | {"model": "lbm", "budget": budget} for row, budget in zip(own, budgets, strict=True)]
    setting.show("length", rows + [direct | {"budget": budget} for budget in budgets], "budget", "accuracy")


def pairs(setting: Setting) -> None:
    """Each of --models as the encoder, with each as the decoder."""
    if len(setting.options.models) < 2:
        raise InputError("Name two language models or more with --models.")
    models = {
        f"{encoder} to {decoder}": setting.language_model(encoder=encoder, decoder=decoder)
        for encoder, decoder in product(setting.options.models, repeat=2)
    }
    setting.show("pairs", setting.exam.rows(setting.predictions(models), "encoder_to_decoder"))


def constructs(setting: Setting) -> None:
    """With and without the names of each question's skills."""
    labels = {"with": True, "without": False}
    p = setting.predictions(
        {label: setting.language_model(constructs=shown) for label, shown in labels.items()}
    )
    setting.show("constructs", setting.exam.rows(p, "constructs"))
    setting.show("constructs_difference", [setting.exam.gap(p, *labels)])


def misconceptions(setting: Setting) -> None:
    """Accuracy by how many misconceptions a student has; for each of --models, if there are any."""
    groups = setting.states.group_by(pl.col("misconception_count").clip(upper_bound=3)).agg("student")
    models = {name: setting.language_model(model=name) for name in setting.options.models}
    p, rows = setting.predictions(models or {"lbm": setting.language_model()}), []
    for count, students in sorted(groups.rows()):
        exam, own = setting.exam.among(students)
        if own.any():
            facts = {"misconceptions": "3+" if count == 3 else str(count), "students": exam.data.n_students}
            rows += [facts | row for row in exam.rows({name: values[own] for name, values in p.items()})]
    setting.show("misconceptions", rows, "misconceptions", "accuracy")
