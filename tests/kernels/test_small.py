import jax
import jax.numpy as jnp

from jaxminimax.kernels import executables, small


def test_this_xla_knows_every_compiler_option_but_the_one_that_it_is_known_to_have_dropped():
    options = small._OPTIONS | executables._LIGHT | {"xla_backend_optimization_level": 1}
    lost = {name for name, value in options.items() if not small.is_known(name, value)}
    assert lost <= (set() if jax.__version_info__ < (0, 11) else {"xla_cpu_use_fusion_emitters"})


def test_an_unknown_compiler_option_does_not_cost_the_others():
    def kernels(**options):
        lowered = jax.jit(lambda values: jnp.sin(values) + 1).lower(jnp.ones(3))
        return small.compile_with(lowered, {"xla_no_such_option": True} | options).as_text().count("kind=kLoop")

    assert kernels() == 1
    assert kernels(xla_disable_hlo_passes="fusion,fusion-wrapper") != 1
