use super::*;

fn loads(nodes: &[(&str, std::ops::Range<u32>)], held_by_first: u32) -> Vec<usize> {
    let jobs: Vec<BTreeSet<String>> =
        nodes.iter().map(|(_, jobs)| jobs.clone().map(|n| n.to_string()).collect()).collect();
    let offers = nodes.iter().map(|(id, _)| *id).zip(&jobs).collect();
    let holders = (0..held_by_first).map(|n| (n.to_string(), nodes[0].0.to_owned())).collect();
    let spread = spread(&offers, &holders);
    assert!(spread.iter().all(|(job, node)| offers[node].contains(*job)));
    nodes.iter().map(|(id, _)| spread.values().filter(|node| *node == id).count()).collect()
}

#[test]
fn jobs_spread_evenly_among_the_nodes_that_have_them() {
    assert_eq!(loads(&[("a", 0..12), ("b", 0..12), ("c", 0..12)], 12), [4, 4, 4]);
    assert_eq!(loads(&[("a", 0..4), ("b", 0..4), ("c", 0..4)], 4), [2, 1, 1]);
    assert_eq!(loads(&[("a", 0..6), ("b", 0..1)], 6), [5, 1]);
}

#[test]
fn a_job_stays_where_it_is_unless_moving_it_evens_the_load() {
    assert_eq!(loads(&[("z", 0..1), ("a", 0..1)], 1), [1, 0]);
}
