//! A value that is read from files, and read again when they change.

use std::{fs, path::PathBuf, sync::Arc, thread, time::Duration};

use tokio::sync::watch;

const PERIOD: Duration = Duration::from_millis(500);

pub(crate) struct Watched<T>(watch::Receiver<Arc<T>>);

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Watched<T> {
    pub fn fixed(value: T) -> Self {
        Self(watch::channel(Arc::new(value)).1)
    }

    /// `parse` gets each file's text. When a change does not parse, the value stays as it was.
    pub fn files<const N: usize>(
        paths: [PathBuf; N],
        parse: impl Fn(&[String; N]) -> Result<T, String> + Send + 'static,
    ) -> Result<Self, String> {
        let mut last = read(&paths);
        let (sender, receiver) = watch::channel(Arc::new(parse(&last.clone()?)?));
        let mut tried = last.clone();
        thread::spawn(move || {
            while !sender.is_closed() {
                thread::sleep(PERIOD);
                let before = std::mem::replace(&mut last, read(&paths));
                // Two equal readings, so that a file is not taken while it is half written.
                if last != before || last == tried {
                    continue;
                }
                tried = last.clone();
                match tried.clone().and_then(|texts| parse(&texts)) {
                    Ok(value) => {
                        sender.send_replace(Arc::new(value));
                        tracing::info!(?paths, "read changed files");
                    }
                    Err(cause) => tracing::error!(cause, "kept the earlier contents of changed files"),
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.borrow().clone()
    }
}

fn read<const N: usize>(paths: &[PathBuf; N]) -> Result<[String; N], String> {
    let mut texts = [const { String::new() }; N];
    for (text, path) in texts.iter_mut().zip(paths) {
        let bytes = fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        *text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
    }
    Ok(texts)
}
