//! Bodies that pass every frame on as it comes, and show it to the [`Exchange`] on the way.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracekeep_genai::Termination;

use super::coalesce::CoalescedBody;
use super::pacer::FramePacer;
use crate::proxy::call::has_room;
use crate::proxy::dial::DialTarget;
use crate::proxy::exchange::Exchange;
use crate::proxy::failure::FailureLog;
use crate::proxy::stream_filter::StreamFilter;
use crate::proxy::usage;
use crate::queue::BodyBuffer;

pub(super) type BodyError = Box<dyn std::error::Error + Send + Sync>;
type FramePoll = Poll<Option<Result<Frame<Bytes>, BodyError>>>;

pub(super) struct RequestBody {
    /// What was read before the request was sent on.
    read_ahead: Option<BodyBuffer>,
    /// The trailers, if they were read ahead too.
    trailers: Option<Frame<Bytes>>,
    rest: Option<Incoming>,
    exchange: Option<Exchange>,
    pacer: FramePacer,
}

impl RequestBody {
    pub(super) fn new(body: Incoming, exchange: Option<Exchange>) -> Self {
        let mut body = Self {
            read_ahead: None,
            trailers: None,
            rest: Some(body),
            exchange,
            pacer: FramePacer::default(),
        };
        if body.is_end_stream() {
            body.end();
        }
        body
    }

    /// Reads the whole body into `buffer` before any of it is sent on. A body that the buffer cannot
    /// take goes on unedited, and a budget takes it for one that cannot be read.
    pub(super) async fn read_ahead(&mut self, mut buffer: BodyBuffer) -> Result<(), BodyError> {
        let read = self.fill(&mut buffer).await;
        buffer.flush();
        if let Some(exchange) = &self.exchange {
            exchange.on_request_read_ahead(&buffer);
            if read.is_err() {
                exchange.end(Termination::Aborted);
            }
        }

        self.read_ahead = Some(buffer);
        if self.rest.is_none() {
            self.end();
        }
        Ok(read?)
    }

    async fn fill(&mut self, buffer: &mut BodyBuffer) -> hyper::Result<()> {
        while has_room(buffer)
            && let Some(rest) = &mut self.rest
        {
            let frame = rest.frame().await.transpose()?;
            if frame.is_none() || rest.is_end_stream() {
                self.rest = None;
            }
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => buffer.push(&data),
                Some(Err(trailers)) => self.trailers = Some(trailers),
                None => {}
            }
        }
        Ok(())
    }

    /// Edits a body that has been read ahead so that it asks for usage. Returns its new length, or
    /// `None` if it is unchanged.
    pub(super) fn ask_for_usage(&mut self) -> Option<usize> {
        if self.rest.is_some() {
            return None;
        }
        usage::ask_for_usage(self.read_ahead.as_mut()?)
    }

    fn bytes_read_ahead(&self) -> usize {
        self.read_ahead.as_ref().map_or(0, BodyBuffer::len)
    }

    fn end(&mut self) {
        self.rest = None;
        if let Some(exchange) = self.exchange.take() {
            exchange.on_request_end();
        }
    }

    fn next_read_ahead(&mut self) -> Result<Option<Frame<Bytes>>, BodyError> {
        let Some(buffer) = &mut self.read_ahead else {
            return Ok(None);
        };
        match buffer.pop_front() {
            Ok(Some(bytes)) => Ok(Some(Frame::data(bytes))),
            Ok(None) => Ok(self.trailers.take()),
            Err(_) => Err("cannot read the request back from disk".into()),
        }
    }

    fn poll_client(&mut self, cx: &mut Context<'_>) -> FramePoll {
        let Some(rest) = &mut self.rest else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(&mut *rest).poll_frame(cx));
        let has_ended = frame.is_none() || rest.is_end_stream();

        match (&frame, &self.exchange) {
            (Some(Ok(frame)), Some(exchange)) => {
                if let Some(data) = frame.data_ref() {
                    exchange.on_request_data(data);
                }
            }
            (Some(Err(_)), Some(exchange)) => exchange.end(Termination::Aborted),
            _ => {}
        }
        if has_ended {
            self.end();
        }
        Poll::Ready(frame.map(|frame| Ok(frame?)))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        ready!(self.pacer.poll_ready(cx));
        let frame = match self.next_read_ahead()? {
            Some(frame) => Some(frame),
            None => ready!(self.poll_client(cx)).transpose()?,
        };
        Poll::Ready(frame.map(|frame| Ok(self.pacer.track(frame))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes_read_ahead() == 0
            && self.trailers.is_none()
            && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let unread = match &self.rest {
            Some(rest) => rest.size_hint().exact(),
            None => Some(0),
        };
        match unread {
            Some(unread) => SizeHint::with_exact(self.bytes_read_ahead() as u64 + unread),
            None => SizeHint::default(),
        }
    }
}

impl Drop for RequestBody {
    /// A request that could not be sent is still worth reading, to learn which turn has failed.
    fn drop(&mut self) {
        if let Some(rest) = self.rest.take()
            && let Some(exchange) = &self.exchange
        {
            exchange.keep_unsent_body(rest);
        }
    }
}

pub(super) struct ResponseBody {
    local_text: Option<Bytes>,
    local_trailers: Option<HeaderMap>,
    upstream: Option<CoalescedBody<Incoming>>,
    /// The server that the body comes from, for the log.
    server: Option<Arc<DialTarget>>,
    exchange: Option<Exchange>,
    filter: Option<Box<StreamFilter>>,
    pacer: FramePacer,
    _in_progress: Option<TaskTrackerToken>,
}

impl ResponseBody {
    /// Returns the body of a response that the sidecar itself gives.
    pub(super) fn local(text: impl Into<Bytes>) -> Self {
        Self {
            local_text: Some(text.into()).filter(|text| !text.is_empty()),
            local_trailers: None,
            upstream: None,
            server: None,
            exchange: None,
            filter: None,
            pacer: FramePacer::default(),
            _in_progress: None,
        }
    }

    /// Returns a server's body that has been read whole.
    pub(super) fn held(data: Bytes, trailers: Option<HeaderMap>) -> Self {
        let mut body = Self::local(data);
        body.local_trailers = trailers;
        body
    }

    pub(super) fn relayed(
        upstream: Incoming,
        server: Arc<DialTarget>,
        exchange: Option<Exchange>,
        in_progress: TaskTrackerToken,
    ) -> Self {
        let mut body = Self {
            local_text: None,
            local_trailers: None,
            upstream: Some(CoalescedBody::new(upstream)),
            server: Some(server),
            exchange,
            filter: None,
            pacer: FramePacer::default(),
            _in_progress: Some(in_progress),
        };
        if body.is_end_stream() {
            body.end(Termination::Complete);
        }
        body
    }

    /// Gives the client the stream decompressed and without the events that the filter takes out.
    pub(super) fn filter(&mut self, filter: Box<StreamFilter>) {
        self.filter = Some(filter);
    }

    fn end(&mut self, termination: Termination) {
        if let Some(exchange) = self.exchange.take() {
            exchange.end(termination);
        }
    }

    fn poll_upstream(&mut self, cx: &mut Context<'_>) -> FramePoll {
        let Some(upstream) = &mut self.upstream else {
            let data = self.local_text.take().map(Frame::data);
            let frame = data.or_else(|| self.local_trailers.take().map(Frame::trailers));
            return Poll::Ready(frame.map(Ok));
        };
        let frame = ready!(Pin::new(&mut *upstream).poll_frame(cx));
        let has_ended = upstream.is_end_stream();
        let frame = match frame {
            Some(Ok(frame)) => Some(frame),
            Some(Err(error)) => {
                self.log().upstream_error("the response broke off", &error);
                self.end(Termination::CLOSED);
                return Poll::Ready(Some(Err(error.into())));
            }
            None => {
                self.upstream = None;
                None
            }
        };
        let is_last = has_ended || frame.as_ref().is_none_or(Frame::is_trailers);
        let data = frame.as_ref().and_then(Frame::data_ref);
        let passed = self.apply_filter(data, is_last)?;

        // The call is reported before its last bytes go out, so that the pipeline learns of its end
        // before anything that the agent does in response.
        if let Some(exchange) = &self.exchange {
            if let Some(data) = data {
                exchange.on_response_data(data);
            } else if let Some(trailers) = frame.as_ref().and_then(Frame::trailers_ref) {
                exchange.on_response_trailers(trailers);
            }
        }
        if is_last {
            self.end(Termination::Complete);
        }
        Poll::Ready(passed.map(Frame::data).or(frame).map(Ok))
    }

    /// Returns what the client gets in place of a frame, or `None` if it gets the frame.
    fn apply_filter(
        &mut self,
        data: Option<&Bytes>,
        is_last: bool,
    ) -> Result<Option<Bytes>, BodyError> {
        let Some(filter) = self.filter.as_deref_mut() else {
            return Ok(None);
        };
        let mut passed = Vec::new();
        if let Some(data) = data
            && let Err(error) = filter.push(data, &mut passed)
        {
            self.log().warn("cannot decompress the response", &error);
            return Err(error.into());
        }
        if is_last {
            filter.finish(&mut passed);
            self.filter = None;
        }
        Ok((data.is_some() || !passed.is_empty()).then(|| passed.into()))
    }

    /// Passes over the frames of which the filter has left nothing.
    fn poll_filtered(&mut self, cx: &mut Context<'_>) -> FramePoll {
        loop {
            let frame = ready!(self.poll_upstream(cx)).transpose()?;
            let is_emptied = self.filter.is_some()
                && frame
                    .as_ref()
                    .and_then(Frame::data_ref)
                    .is_some_and(Bytes::is_empty);
            if !is_emptied {
                return Poll::Ready(frame.map(Ok));
            }
        }
    }

    fn log(&self) -> FailureLog<'_> {
        let server = self.server.as_deref();
        server.map(FailureLog::of).unwrap_or_default()
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        ready!(self.pacer.poll_ready(cx));
        self.poll_filtered(cx)
            .map_ok(|frame| self.pacer.track(frame))
    }

    fn is_end_stream(&self) -> bool {
        self.filter.is_none()
            && self.local_text.is_none()
            && self.local_trailers.is_none()
            && self.upstream.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        if self.filter.is_some() || self.local_trailers.is_some() {
            return SizeHint::default();
        }
        match &self.upstream {
            Some(upstream) => upstream.size_hint(),
            None => SizeHint::with_exact(self.local_text.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.end(Termination::Aborted);
    }
}
