package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/wake"
)

const (
	// etcdTimeout outlasts an election among etcd's members.
	etcdTimeout = 3 * time.Second
	// firstPatience is how long a read waits for each of several members, until all have been asked.
	firstPatience = time.Second
	retryPause    = 50 * time.Millisecond
	joinTimeout   = 15 * time.Second
)

// An etcd is a client that keeps to one cluster's keys. It also keeps to one of etcd's
// members until that fails. etcd's own client takes them in turns, and so gives one that
// is cut off from the others its share of the calls for as long as that lasts.
type etcd struct {
	prefix  string
	options *Options
	members []*etcdMember
	current atomic.Int64

	// outage is set while no member answers. Calls then fail at once, and keepProbing ends it.
	outage     atomic.Pointer[error]
	outageBell wake.Bell
	onReturn   wake.Bell

	room        atomic.Pointer[room]
	scans       atomic.Int64 // in progress
	landmarks   atomic.Pointer[stretch]
	pageTurns   *semaphore.Weighted
	pageFailure atomic.Pointer[error] // the latest

	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
}

type etcdMember struct {
	url       string
	connected atomic.Pointer[clientv3.Client] // nil until it has been logged in to
	refusal   atomic.Pointer[error]           // why not
}

func (m *etcdMember) client() *clientv3.Client { return m.connected.Load() }

// dialEtcd returns once a member has answered. The bell rings at the end of each outage.
func dialEtcd(ctx context.Context, o *Options, onReturn wake.Bell) (*etcd, error) {
	e := &etcd{
		prefix: "blockd/" + o.Cluster + "/", options: o, outageBell: wake.NewBell(), onReturn: onReturn,
		pageTurns: semaphore.NewWeighted(pagesAtOnce),
	}
	e.life, e.end = context.WithCancel(context.Background())
	e.room.Store(new(room))
	e.current.Store(rand.Int64N(int64(len(o.Etcd))))
	for _, url := range o.Etcd {
		m := &etcdMember{url: url}
		e.members = append(e.members, m)
		e.workers.Go(func() { e.connect(m) })
	}
	for deadline := time.Now().Add(joinTimeout); ; time.Sleep(retryPause) {
		err := e.probe(ctx)
		if err == nil {
			e.workers.Go(e.keepProbing)
			return e, nil
		}
		if isAnswer(err) || ctx.Err() != nil || time.Now().After(deadline) {
			e.close()
			return nil, err
		}
	}
}

// connect gives a member its client. With a user, that takes the member's answer.
func (e *etcd) connect(m *etcdMember) {
	retry, o := backoff.DefaultConfig, e.options
	retry.BaseDelay, retry.MaxDelay = 100*time.Millisecond, time.Second
	for {
		client, err := clientv3.New(clientv3.Config{
			Endpoints: []string{m.url}, TLS: o.EtcdTLS, Username: o.EtcdUser, Password: o.EtcdPassword, Logger: zap.NewNop(),
			DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: etcdTimeout, DialTimeout: etcdTimeout, Context: e.life,
			DialOptions: []grpc.DialOption{
				grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: etcdTimeout}),
				grpc.WithChainUnaryInterceptor(failUnlessConnected),
			},
		})
		if err == nil {
			m.connected.Store(client)
			return
		}
		m.refusal.Store(&err)
		if !wake.Sleep(e.life, time.Second/2) {
			return
		}
	}
}

func (e *etcd) close() {
	e.end()
	e.workers.Wait()
	for _, m := range e.members {
		if client := m.client(); client != nil {
			client.Close()
		}
	}
}

// An unsent is the failure of a call that has not left this process.
type unsent struct{ cause string }

func (u unsent) Error() string { return u.cause }

// failUnlessConnected keeps a call from waiting for a member that refuses connections.
func failUnlessConnected(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	var reached grpcpeer.Peer
	err := invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false), grpc.Peer(&reached))...)
	if err != nil && reached.Addr == nil && status.Code(err) != codes.ResourceExhausted {
		return unsent{status.Convert(err).Message()}
	}
	return err
}

// isAnswer tells what any member would have said from the failure of one.
func isAnswer(err error) bool {
	if answer, ok := errors.AsType[rpctypes.EtcdError](rpctypes.Error(err)); ok {
		return answer.Code() != codes.Unavailable && answer.Code() != codes.DeadlineExceeded && answer.Code() != codes.Canceled
	}
	return status.Code(err) == codes.ResourceExhausted
}

// An etcdError hides a timeout of etcd's, which would pass for the caller's own.
type etcdError struct{ cause error }

func (e etcdError) Error() string {
	switch {
	case errors.Is(e.cause, context.DeadlineExceeded):
		return fmt.Sprintf("%v: etcd does not answer", blockd.ErrUnavailable)
	case errors.Is(e.cause, rpctypes.ErrNoSpace):
		return fmt.Sprintf("%v: etcd has reached its quota", blockd.ErrUnavailable)
	}
	return fmt.Sprintf("%v: etcd: %v", blockd.ErrUnavailable, e.cause)
}

func (e etcdError) Unwrap() []error {
	if isAnswer(e.cause) {
		return []error{blockd.ErrUnavailable, e.cause}
	}
	return []error{blockd.ErrUnavailable}
}

// down returns why etcd cannot be used, if that is known already.
func (e *etcd) down() error {
	if outage := e.outage.Load(); outage != nil {
		return *outage
	}
	return nil
}

// call makes a call on the current member. If that fails, the next member becomes the
// current one, and gets the call if it is repeatable or has certainly had no effect.
func (e *etcd) call(ctx context.Context, repeatable bool, do func(context.Context, *etcdMember) error) error {
	if err := e.down(); err != nil {
		return err
	}
	allFailed, err := e.tryMembers(ctx, repeatable, do)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return errors.Join(etcdError{err}, ctx.Err())
	case errors.Is(err, rpctypes.ErrNoSpace):
		e.noteAlarm()
	}
	err = etcdError{err}
	if allFailed && e.outage.CompareAndSwap(nil, &err) {
		e.outageBell.Ring()
	}
	return err
}

func (e *etcd) tryMembers(ctx context.Context, repeatable bool, do func(context.Context, *etcdMember) error) (allFailed bool, _ error) {
	count, start := int64(len(e.members)), time.Now()
	var electing bool
	for i, tried := e.current.Load(), int64(1); ; i, tried = (i+1)%count, tried+1 {
		patience := etcdTimeout
		if repeatable && count > 1 && tried <= count {
			patience = firstPatience
		}
		err := e.members[i].try(ctx, patience, do)
		if err == nil || isAnswer(err) || ctx.Err() != nil {
			return false, err
		}
		e.current.CompareAndSwap(i, (i+1)%count)
		_, wasUnsent := errors.AsType[unsent](err)
		leaderless := errors.Is(err, rpctypes.ErrNoLeader) // it says so before it looks at the call
		electing = electing || !wasUnsent
		switch {
		case !repeatable && !wasUnsent && !leaderless:
			return count == 1 && errors.Is(err, context.DeadlineExceeded), err
		case patience == etcdTimeout && time.Since(start) >= etcdTimeout || tried >= count && !electing:
			return true, err
		case tried%count == 0:
			electing = false
			time.Sleep(retryPause)
		}
	}
}

func (m *etcdMember) try(ctx context.Context, patience time.Duration, do func(context.Context, *etcdMember) error) error {
	if m.client() == nil {
		if refusal := m.refusal.Load(); refusal != nil {
			if isAnswer(*refusal) {
				return *refusal
			}
			return unsent{(*refusal).Error()}
		}
		return unsent{"still connecting to " + m.url}
	}
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), patience)
	defer cancel()
	return rpctypes.Error(do(ctx, m))
}

func (e *etcd) probe(ctx context.Context) error {
	_, err := e.tryMembers(ctx, true, func(ctx context.Context, m *etcdMember) error {
		_, err := m.client().Txn(ctx).Then(e.get(clusterKey)).Commit()
		return err
	})
	return err
}

func (e *etcd) keepProbing() {
	for {
		select {
		case <-e.outageBell:
		case <-e.life.Done():
			return
		}
		e.options.Logger.Warn("etcd is down", "error", e.down())
		for err := e.probe(e.life); err != nil && !isAnswer(err); err = e.probe(e.life) {
			if !wake.Sleep(e.life, 2*retryPause) {
				return
			}
		}
		e.outage.Store(nil)
		e.options.Logger.Info("etcd is back")
		e.onReturn.Ring()
	}
}
