"""The terms in force: each limit's options, and for each job its limit and how its keys are made.

`loaded` is when the release that set the terms was loaded. After a change of terms, all of a job's existing checks (see
`checks.py`) are made due, from the newest down. The job's `recheck` is the `seq` at which that work continues, or 0 if
it is done.
"""

from actors.store.sql import Statement

_TERMS = "job text, limit_name text, limit_terms text, keyed_by text, keep_runs float8, keep_keys float8"
# Whether the new terms come from a release that was loaded no earlier than the stored ones. A stored time that lies in
# the future was written before the clock was put back, so it loses.
_IS_LATER = "(excluded.loaded >= stored.loaded or stored.loaded > $now)"

# A condition for claims: this actor's limit and key options match those in the store. `Terms.allows` is the same rule
# in Python.
ARE_OURS = """exists (
    select 1 from $jobs as jobs join $limits as limits on limits.app = jobs.app and limits.name = jobs.limit_name
    where jobs.app = :app and jobs.job = :job
        and jobs.keyed_by = :keyed_by and jobs.limit_name = :limit_name and limits.terms = :limit_terms
        and (jobs.keep_runs = 0 or cast(:keep_runs as float8) > 0))"""

OF_JOBS = Statement("""
    select jobs.job, jobs.limit_name, limits.terms, jobs.keyed_by, jobs.keep_runs, jobs.keep_keys
    from $jobs as jobs join $limits as limits on limits.app = jobs.app and limits.name = jobs.limit_name
    where jobs.app = :app and jobs.job $among(:jobs)""")
OF_LIMITS = Statement("select name, terms, revision from $limits where app = :app and name $among(:names)")
# The limit's other jobs. With each comes whether its terms were set by an earlier release than this job's.
SHARERS = Statement("""
    select job, keyed_by, loaded < (select loaded from $jobs where app = :app and job = :job)
    from $jobs where app = :app and limit_name = :limit_name and job <> :job""")
# `SET_LIMITS` and `SET_JOBS` add missing terms. If `:replace` is 1, they also replace the terms of an earlier release.
SET_LIMITS = Statement(
    f"""
    insert into $limits as stored (app, name, terms, revision, loaded)
    select distinct :app, limit_name, limit_terms, 1, $now - :age from $batch as batch where true
    on conflict (app, name) do update set
        terms = excluded.terms, loaded = excluded.loaded,
        revision = stored.revision + case when stored.terms = excluded.terms then 0 else 1 end
    where {_IS_LATER} and :replace = 1""",
    batch=_TERMS,
)
SET_JOBS = Statement(
    f"""
    insert into $jobs as stored (app, job, limit_name, keyed_by, keep_runs, keep_keys, loaded)
    select :app, job, limit_name, keyed_by, keep_runs, keep_keys, $now - :age from $batch as batch where true
    on conflict (app, job) do update set
        limit_name = excluded.limit_name, keyed_by = excluded.keyed_by, keep_runs = excluded.keep_runs,
        keep_keys = excluded.keep_keys, loaded = excluded.loaded
    where {_IS_LATER} and :replace = 1""",
    batch=_TERMS,
)
# Notes, for each job under these limits, that all its existing checks must be made due, so that every key gets a new
# look.
BEGIN_RECHECK = Statement("""
    update $jobs set recheck = coalesce((select seq from $checks order by seq desc limit 1), 0)
    where app = :app and limit_name $among(:names)""")
HAS_RECHECK = "select 1 from $jobs where app = :app and recheck > 0 limit 1"
NEXT_RECHECK = Statement(
    "select job, recheck from $jobs where app = :app and recheck > 0 order by job limit 1 $skip_locked"
)
SET_RECHECK = Statement("update $jobs set recheck = :recheck where app = :app and job = :job")
