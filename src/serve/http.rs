//! The HTTP thread, from its start to a clean stop.

use super::Admission;
use super::connections::Connections;
use super::routes::{self, Shared};
use crate::interrupt;
use anyhow::Result;
use axum::Router;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

/// How long the answers under way get to say that the server is stopping.
const STOPPING_TIME: Duration = Duration::from_secs(3);
const POLLING_PAUSE: Duration = Duration::from_millis(50);

/// Speaks HTTP on the calling thread until Ctrl-C or SIGTERM.
pub fn serve(listener: TcpListener, shared: Shared) -> Result<()> {
    let admission = shared.admission.clone();
    let router = routes::router(shared);
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(serve_until_interrupted(listener, router, admission))
}

async fn serve_until_interrupted(
    listener: TcpListener,
    router: Router,
    admission: Arc<Admission>,
) -> Result<()> {
    let connections = Connections::default();
    let listener = tokio::net::TcpListener::from_std(listener)?;
    tokio::select! {
        () = connections.accept_all(listener, router, admission) => {}
        () = until(interrupt::raised) => {}
    }
    let all_answered = until(|| !connections.are_answering());
    // An answer that takes longer is cut off.
    let _ = tokio::time::timeout(STOPPING_TIME, all_answered).await;
    Ok(())
}

async fn until(condition: impl Fn() -> bool) {
    loop {
        tokio::time::sleep(POLLING_PAUSE).await;
        if condition() {
            return;
        }
    }
}
