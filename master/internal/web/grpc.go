// This file serves plain gRPC on the HTTP port, which has the token and TLS dealt with already.

package web

import (
	"context"
	"errors"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/mooncake/mooncake/internal/sys"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/state"
)

const (
	// watchInterval is how often a watch of the health looks again.
	watchInterval = 500 * time.Millisecond
	// maxHealthBody is small, since anyone may check the health.
	maxHealthBody = 1 << 10
)

func (h routes) addGRPC(mux *http.ServeMux) {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxKeysBody))
	wire.RegisterRouterServer(server, router{routes: h})
	health.RegisterHealthServer(server, healthService{routes: h})
	reflection.Register(server)
	for name := range server.GetServiceInfo() {
		// gRPC buffers a body as it comes, whatever the limit on a message.
		mux.Handle("POST /"+name+"/", http.MaxBytesHandler(server, maxKeysBody))
	}
	small := http.MaxBytesHandler(server, maxHealthBody)
	mux.Handle("POST "+health.Health_Check_FullMethodName, small)
	mux.HandleFunc("POST "+health.Health_Watch_FullMethodName, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // A watch lasts as long as its caller wants.
		small.ServeHTTP(w, r)
	})
}

type router struct {
	wire.UnimplementedRouterServer
	routes
}

func (r router) QueryPrefix(_ context.Context, query *wire.PrefixQuery) (*wire.Prefix, error) {
	prefix, err := r.Prefix(wire.TenantName(query.TenantId), query.Keys)
	if errors.Is(err, state.ErrInvalid) {
		return nil, grpcstatus.Error(codes.InvalidArgument, err.Error())
	} else if err != nil {
		return nil, grpcstatus.Error(codes.Unavailable, err.Error())
	}
	return prefix, nil
}

// healthService gives /ready for the empty name. For the router's name only the leader serves, so a
// client that checks the health of each master sends its calls there.
type healthService struct {
	health.UnimplementedHealthServer
	routes
}

func (h healthService) of(ctx context.Context, service string) health.HealthCheckResponse_ServingStatus {
	switch {
	case service != "" && service != wire.Router_ServiceDesc.ServiceName:
		return health.HealthCheckResponse_SERVICE_UNKNOWN
	case service == "" && h.Ready(ctx) || service != "" && h.Role().Serving:
		return health.HealthCheckResponse_SERVING
	}
	return health.HealthCheckResponse_NOT_SERVING
}

func (h healthService) Check(ctx context.Context, request *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if now := h.of(ctx, request.Service); now != health.HealthCheckResponse_SERVICE_UNKNOWN {
		return &health.HealthCheckResponse{Status: now}, nil
	}
	return nil, grpcstatus.Errorf(codes.NotFound, "there is no such service; name none, or %s", wire.Router_ServiceDesc.ServiceName)
}

func (h healthService) Watch(request *health.HealthCheckRequest, stream health.Health_WatchServer) (err error) {
	for ctx, sent := stream.Context(), health.HealthCheckResponse_UNKNOWN; err == nil; {
		if now := h.of(ctx, request.Service); now != sent {
			sent, err = now, stream.Send(&health.HealthCheckResponse{Status: now})
		} else {
			err = sys.Sleep(ctx, watchInterval)
		}
	}
	return err
}
