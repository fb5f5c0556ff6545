//! Watching llama.cpp compute, node by node, through its evaluation callback.

mod node;
mod products;
mod values;
mod weight_tensor;

pub use node::Node;
pub(super) use node::expert_source;
pub use products::ProductInputs;
pub(super) use weight_tensor::WeightTensor;

use super::ffi;
use anyhow::{Result, anyhow};
use std::cell::RefCell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

/// Watches a context's decodes, and may change their intermediate results.
pub trait Observer {
    /// Asked before the node has run: should computation pause after it?
    fn wants(&mut self, node: &Node) -> Result<bool>;
    /// Called in that pause. The node holds its result, and no later node has run.
    fn visit(&mut self, node: &Node) -> Result<()>;
}

/// An observer that both a context and its creator hold.
pub type SharedObserver = Rc<RefCell<dyn Observer>>;

/// What a context hands to llama.cpp as the callback's user data.
pub(super) struct Hook {
    observers: Vec<SharedObserver>,
    /// Who wanted the node that was last asked about, which is the one that a pause follows.
    interested: Vec<bool>,
    /// The error that cut the last decode short.
    pub failure: Option<anyhow::Error>,
}

impl Hook {
    pub fn new(observers: Vec<SharedObserver>) -> Self {
        Self {
            interested: vec![false; observers.len()],
            observers,
            failure: None,
        }
    }

    /// Asks every observer about a node, and says whether any wants a pause after it.
    fn ask(&mut self, node: &Node) -> Result<bool> {
        for (observer, interested) in self.observers.iter().zip(&mut self.interested) {
            *interested = observer.borrow_mut().wants(node)?;
        }
        Ok(self.interested.contains(&true))
    }

    /// Shows a computed node to those who wanted it.
    fn visit(&self, node: &Node) -> Result<()> {
        for (observer, &interested) in self.observers.iter().zip(&self.interested) {
            if interested {
                observer.borrow_mut().visit(node)?;
            }
        }
        Ok(())
    }

    /// The callback's answer: whether to pause if llama.cpp is asking, and else whether to go on.
    fn answer(&mut self, node: &Node, is_asking: bool) -> Result<bool> {
        if is_asking {
            return self.ask(node);
        }
        self.visit(node)?;
        Ok(true)
    }
}

/// llama.cpp's evaluation callback.
///
/// After a failure it asks for a pause, and there refuses to go on. llama.cpp then skips the rest
/// and reports success, so the hook's `failure` must be checked.
pub(super) unsafe extern "C" fn callback(
    tensor: *mut ffi::ggml_tensor,
    is_asking: bool,
    hook: *mut c_void,
) -> bool {
    let answer_that_stops = is_asking;
    // SAFETY: the user data is the context's boxed hook, which outlives it and is not borrowed
    // during a decode.
    let hook = unsafe { &*hook.cast::<RefCell<Hook>>() };
    let mut hook = hook.borrow_mut();
    if hook.failure.is_some() {
        return answer_that_stops;
    }
    // SAFETY: the graph is live and paused until this call returns.
    let node = unsafe { Node::new(tensor) };
    // A panic that reached llama.cpp would abort the process.
    let outcome = catch_unwind(AssertUnwindSafe(|| hook.answer(&node, is_asking)));
    let failure = match outcome {
        Ok(Ok(answer)) => return answer,
        Ok(Err(error)) => error,
        Err(_panic) => anyhow!("an observer of the graph panicked"),
    };
    hook.failure = Some(failure);
    answer_that_stops
}
