-- A node that is still running on format 2 must write nothing more. The lock waits for its commits that are under way.
lock table tidepoll_state in access exclusive mode;

alter function tidepoll_commit_2 rename to tidepoll_commit_3;

create function tidepoll_commit_2(
    bytea, bytea, bytea[], bytea[], bytea[], bytea[], bytea[], bytea[], bigint[], bytea[], bigint[], bytea[]
) returns boolean language plpgsql as $$
begin
    raise insufficient_privilege using message = 'the state now has format 3, so upgrade tidepoll on this node';
end
$$;
