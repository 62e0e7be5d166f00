"""The links, each named for the inverse of its φ, as is usual."""

from jaxmom.links.binary import cloglog, logit, probit
from jaxmom.links.link import Link, LinkLike, as_link, link_expectation
from jaxmom.links.unbounded import identity, log

LINKS = {link.name: link for link in (logit, probit, cloglog, log, identity)}

__all__ = [
    "LINKS",
    "Link",
    "LinkLike",
    "as_link",
    "cloglog",
    "identity",
    "link_expectation",
    "log",
    "logit",
    "probit",
]
