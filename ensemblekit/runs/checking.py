"""What `ensemblekit check` does."""

from ensemblekit.data.images import Images
from ensemblekit.data.preprocessing import Standardised
from ensemblekit.engine.rehearsal import rehearse
from ensemblekit.ensemble.model import Ensemble
from ensemblekit.evaluation.figures import count_parameters
from ensemblekit.plan.making import make_plan
from ensemblekit.plan.outline import outline
from ensemblekit.recipe.schema import Recipe


def check_recipe(recipe: Recipe, source: str) -> list[str]:
    """Builds the members and tries each phase, with no download. Returns the plan in words."""
    info = recipe.data.describe(recipe.train)
    plan = make_plan(recipe, info, source)
    shape = info.input_shape
    stand_in = Images((*shape[1:], shape[0])) if len(shape) == 3 else Standardised(shape)
    ensemble = Ensemble(stand_in, plan.members, plan.aggregator, plan.coding, recipe.seed)
    rehearse(ensemble, plan, source)
    task = f"{info.task.scores} classes" if info.task.classes else "regression"
    data = f"data: {recipe.data.name}, {task}, inputs {'x'.join(map(str, shape))}"
    return [data, f"parameters: {count_parameters(ensemble):,}", *outline(plan)]
