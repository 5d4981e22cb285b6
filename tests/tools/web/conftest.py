from tests.support.site import lookups, private_site, site  # noqa: F401
