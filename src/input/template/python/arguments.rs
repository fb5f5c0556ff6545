//! A filter's arguments, each of which Python takes by its place or by its name.

use minijinja::Error;
use minijinja::value::{Kwargs, Value, from_args};

/// The `given` arguments in the order of `names`, with an undefined value for each that is absent.
///
/// As in Python, it is an error to use another name, or to give an argument twice.
pub fn in_order(given: &[Value], names: &[&str]) -> Result<Vec<Value>, Error> {
    let (by_place, by_name): (&[Value], Kwargs) = from_args(given)?;
    let mut arguments = by_place.to_vec();
    for name in names.iter().skip(by_place.len()) {
        let argument: Option<Value> = by_name.get(name)?;
        arguments.push(argument.unwrap_or_default());
    }
    by_name.assert_all_used()?;
    Ok(arguments)
}
