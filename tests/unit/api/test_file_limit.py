import resource

from recibo_platform.runtime.file_limit import raise_open_file_limit


def test_a_low_soft_limit_on_open_files_is_raised():
    original_limits = _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard_limit))
    try:
        raise_open_file_limit()
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] in (hard_limit, 10_240)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, original_limits)
