//! The arithmetic of a Gaussian process, as in Rasmussen and Williams (2006), algorithm 2.1.

/// The rows of the lower Cholesky factor of a covariance matrix.
pub fn factor(size: usize, covariance: impl Fn(usize, usize) -> f64) -> Vec<Vec<f64>> {
    let mut lower: Vec<Vec<f64>> = Vec::with_capacity(size);
    for index in 0..size {
        let mut row = solve(&lower, (0..index).map(|other| covariance(index, other)));
        row.push((covariance(index, index) - dot(&row, &row)).sqrt());
        lower.push(row);
    }
    lower
}

/// Forward substitution, as far as both reach.
pub fn solve(lower: &[Vec<f64>], values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut solution = Vec::with_capacity(lower.len() + 1);
    for (row, value) in lower.iter().zip(values) {
        solution.push((value - dot(row, &solution)) / row[solution.len()]);
    }
    solution
}

/// The inverse of the matrix that has this factor.
pub fn inverse(lower: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let column = |index| solve(lower, (0..lower.len()).map(|other| f64::from(other == index)));
    let columns = Vec::from_iter((0..lower.len()).map(column));
    columns.iter().map(|one| columns.iter().map(|other| dot(one, other)).collect()).collect()
}

pub fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(a, b)| a * b).sum()
}

/// The expected improvement, up to a constant factor, of what is predicted to lead by `lead`.
pub fn expected_gain(lead: f64, deviation: f64) -> f64 {
    // With a logistic curve in place of the normal one, the integral is a softplus.
    deviation * (1.7 * (lead / deviation)).exp().ln_1p()
}
