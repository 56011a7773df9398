-- A node that is still running on format 1 must write nothing more. The lock waits for its commits that are under way.
lock table tidepoll_state in access exclusive mode;

alter function tidepoll_commit rename to tidepoll_commit_2;

create function tidepoll_commit(
    bytea, bytea, bytea[], bytea[], bytea[], bytea[], bytea[], bytea[], bigint[], bytea[], bigint[], bytea[]
) returns boolean language plpgsql as $$
begin
    raise insufficient_privilege using message = 'the state now has format 2, so upgrade tidepoll on this node';
end
$$;
