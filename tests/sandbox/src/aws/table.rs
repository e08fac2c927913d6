//! A sorted store with eventually consistent reads (ST-4, EC-8).

use std::{collections::BTreeMap, ops::Bound, time::Duration};

use jiff::Timestamp;

/// The time of a call, and its consistency.
#[derive(Clone, Copy)]
pub struct ReadView {
    pub now: Timestamp,
    /// How long this call's writes stay invisible. With `None`, it also reads the invisible writes of other calls.
    pub lag: Option<Duration>,
}

impl ReadView {
    pub fn consistent(now: Timestamp) -> Self {
        Self { now, lag: None }
    }
}

struct Row<T> {
    current: Option<T>,
    /// Earlier states, oldest first, each with the time until which reads return it.
    past: Vec<(Timestamp, Option<T>)>,
}

impl<T: Clone> Row<T> {
    fn read(&self, view: ReadView) -> Option<&T> {
        let past = self.past.iter().find(|(until, _)| view.lag.is_some() && view.now < *until);
        past.map_or(self.current.as_ref(), |(_, state)| state.as_ref())
    }

    fn write(&mut self, view: ReadView) -> &mut Option<T> {
        match view.lag.filter(|lag| !lag.is_zero()) {
            Some(lag) => {
                self.past.retain(|(until, _)| view.now < *until);
                self.past.push((view.now + lag, self.current.clone()));
            }
            None => self.past.clear(),
        }
        &mut self.current
    }
}

pub struct Table<T>(BTreeMap<String, Row<T>>);

impl<T: Clone> Table<T> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn read(&self, key: &str, view: ReadView) -> Option<&T> {
        self.0.get(key)?.read(view)
    }

    pub fn read_after(&self, key: &str, view: ReadView) -> impl Iterator<Item = (&String, &T)> + use<'_, T> {
        let rows = self.0.range::<str, _>((Bound::Excluded(key), Bound::Unbounded));
        rows.filter_map(move |(key, row)| Some((key, row.read(view)?)))
    }

    pub fn current(&self, key: &str) -> Option<&T> {
        self.0.get(key)?.current.as_ref()
    }

    pub fn current_values(&self) -> impl Iterator<Item = &T> {
        self.0.values().filter_map(|row| row.current.as_ref())
    }

    /// For changes that AWS makes internally, which neither start nor end a lag.
    pub fn current_mut(&mut self, key: &str) -> Option<&mut T> {
        self.0.get_mut(key)?.current.as_mut()
    }

    pub fn edit(&mut self, key: &str, view: ReadView) -> Option<&mut T> {
        self.0.get_mut(key)?.write(view).as_mut()
    }

    pub fn insert(&mut self, key: &str, value: T, view: ReadView) {
        let row = self.0.entry(key.into()).or_insert(Row { current: None, past: Vec::new() });
        *row.write(view) = Some(value);
    }

    pub fn remove(&mut self, key: &str, view: ReadView) -> Option<T> {
        let row = self.0.get_mut(key)?;
        let removed = row.write(view).take();
        if row.past.is_empty() {
            self.0.remove(key);
        }
        removed
    }
}
