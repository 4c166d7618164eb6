"""The user's own operator, which --operator names."""

from typing import Any

from vamp_recon.containers.fields import Field, Group
from vamp_recon.instruments.base import Instrument
from vamp_recon.instruments.reading import Context, Reading, shared
from vamp_recon.operators.adjoint_test import TRIALS
from vamp_recon.operators.user import UserOperator
from vamp_recon.recon.scan import Traits
from vamp_recon.user_code import call_user_code, load_function


def _plain_values(group: Group, column_major: bool) -> dict[str, Any]:
    def plain(member: Any) -> Any:
        if isinstance(member, Group):
            return _plain_values(member, column_major)
        if not isinstance(member, Field):
            return member
        if member.is_text and member.size == 1:
            return member.text()
        values = member.read()
        if column_major and member.ndim == 2 and member.is_vector:  # MATLAB has no scalars or plain vectors
            values = values.squeeze()
        return values if values.ndim else values.item()

    return {name: plain(group.get(name)) for name in group.names()}


def read(context: Context) -> Reading:
    factory = context.factory
    assert factory is not None
    fields = _plain_values(context.fields, context.column_major)
    linear = call_user_code(f"--operator {factory}", load_function(factory), fields)
    operator = UserOperator(linear, context.shape(), context.column_major)
    size, y = operator.measurement_shape[0], context.y
    # Its measurements may keep the shape that they have in the file, such as views by detectors.
    if y.ndim > 1 and not y.is_vector and size in (y.size, y.size // y.shape[0]):
        operator.lay_out(y.shape if y.size == size else y.shape[1:])
    return shared(context, operator)


def traits(operator: UserOperator) -> Traits:
    calls = 2 * TRIALS + (operator.is_complex and operator.is_real_linear)
    return Traits(is_arbitrary=True, may_miss_pixels=True, calls_spent=calls)


INSTRUMENT = Instrument(read, traits)
