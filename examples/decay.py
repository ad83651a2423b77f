"""Radioactive decay over a constant background: kickdrift sample decay.py --data decay.json"""

import numpyro
import numpyro.distributions as dist


def model(hours, counts=None):
    start = numpyro.sample("start", dist.LogNormal(5, 1))
    half_life = numpyro.sample("half_life", dist.LogNormal(2, 1))
    background = numpyro.sample("background", dist.HalfNormal(50))
    numpyro.sample("counts", dist.Poisson(background + start * 0.5 ** (hours / half_life)), obs=counts)
