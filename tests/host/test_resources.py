import concurrent.futures
import threading

import threadpoolctl

from jaxmom.host.resources import computing


def test_jobs_that_overlap_leave_the_threads_as_they_were():
    def counts():
        return {
            x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"
        }

    entered, left = threading.Event(), threading.Event()

    def second():
        with computing(side=10):
            entered.set()
            left.wait(10)

    with computing(side=10):
        pass
    with threadpoolctl.threadpool_limits(2), concurrent.futures.ThreadPoolExecutor() as pool:
        with computing(side=10):
            during = pool.submit(second)
            entered.wait()
            assert counts() == {1}
        left.set()
        during.result()
        assert counts() == {2}
